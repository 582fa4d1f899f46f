# Types "lockstep WORDS" and a tab into an interactive shell that has the completion installed in
# $PREFIX, and prints the words that the command then receives.
# Usage: zsh type-tab.zsh bash|zsh WORDS
zmodload zsh/zpty

if [[ $1 == bash ]]; then
  zpty shell bash --norc -i
  zpty -w shell 'source "$PREFIX/share/bash-completion/completions/lockstep"'
else
  zpty shell zsh -f -i
  zpty -w shell 'fpath+=("$PREFIX/share/zsh/site-functions"); autoload compinit'
  zpty -w shell 'compinit -u -d $PWD/zsh-completions'
fi
zpty -w shell 'lockstep() { echo "<<""$*"">>"; }; PS1="RE""ADY"'
zpty -r shell screen '*READY*'
zpty -w shell "lockstep $2"$'\t'
zpty -r shell screen '*<<*>>*'
zpty -d shell
print -r -- ${${screen##*<<}%%>>*}
