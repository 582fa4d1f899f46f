#include "io/data/labels.hpp"

#include <algorithm>

#include "tests/support/files.hpp"

namespace lockstep::test {
namespace {

using LabelRows = std::vector<std::pair<std::string, Index>>;

/// The origin of the label that is refused, which is its name; or else nothing.
std::string refused_label(const LabelRows& rows) {
  std::vector<SeenLabel> seen;
  for (const auto& label : rows) seen.push_back({label.first, label.first});
  try {
    refuse_unlabelled_mark(seen);
    refuse_misspelt_labels(seen, [&] {
      std::vector<Index> counts;
      for (const std::string& name : sorted_labels(seen)) {
        counts.push_back(std::ranges::find(rows, name, &LabelRows::value_type::first)->second);
      }
      return counts;
    });
  } catch (const InputError& error) {
    const std::string message = error.what();
    return message.substr(0, message.find(':'));
  }
  return "";
}

TEST(StrayLabels, AnotherSpellingIsNoClass) {
  for (const char* odd :
       {"Positive", "positive.", "positive\u00a0", "postive", "positvie", "possitive"}) {
    EXPECT_EQ(refused_label({{"positive", 5}, {"negative", 5}, {odd, 5}}), odd);
  }
  for (const char* odd : {"posative", "possitiv", "ositive", "spma", "hamm"}) {
    EXPECT_EQ(refused_label({{odd, 2}, {"positive", 20}, {"spam", 20}, {"ham", 20}}), odd);
  }
  EXPECT_EQ(refused_label({{"not spam", 5}, {"not_spam", 5}}), "not_spam");
  EXPECT_EQ(refused_label({{"1", 5}, {"01", 5}}), "01");
  EXPECT_EQ(refused_label({{"négatif", 5}, {"NÉGATIF", 5}}), "NÉGATIF");
}

TEST(StrayLabels, SimilarNamesMayBothBeMeant) {
  for (const auto& [rare, common] : {std::pair{"B-PER", "I-PER"},
                                     {"class_1", "class_2"},
                                     {"class_1", "class_11"},
                                     {"grade_a", "grade_b"},
                                     {"A-", "A"},
                                     {"A+", "A"},
                                     {"positive", "negative"},
                                     {"irrelevant", "relevant"},
                                     {"female", "male"},
                                     {"east", "west"},
                                     {"increase", "decrease"},
                                     {"C++", "C"},
                                     {"非常满意了", "非常不满意了"}}) {
    EXPECT_EQ(refused_label({{rare, 1}, {common, 100}}), "") << rare;
  }
  for (const auto& [one, other] :
       {std::pair{"Iceland", "Ireland"}, {"atypical", "typical"}, {"plane", "planet"}}) {
    EXPECT_EQ(refused_label({{one, 4}, {other, 20}}), "") << one;
  }
}

TEST(StrayLabels, MinusOneMarksNoLabelUnlessItIsASignOrOnAScale) {
  EXPECT_EQ(refused_label({{"0", 5}, {"-1", 5}, {"1", 5}}), "-1");
  EXPECT_EQ(refused_label({{"yes", 5}, {"no", 5}, {"-100", 5}}), "-100");
  EXPECT_EQ(refused_label({{"-1", 5}, {"1", 5}}), "");
  EXPECT_EQ(refused_label({{"-2", 5}, {"-1", 5}, {"0", 5}, {"1", 5}}), "");
  EXPECT_EQ(class_of({"-1", ""}, {"-1", "0", "1"}), 0);
}

TEST(ListedClasses, TakeALabelInAnyCaseAndANumberByItsDeclaredName) {
  EXPECT_EQ(class_of({"Not_Spam", ""}, {"spam", "not spam"}), 1);
  EXPECT_EQ(class_of({"a", ""}, {"A", "a"}), 1);
  EXPECT_THAT(refusal([] { class_of({"Ab", ""}, {"AB", "ab"}); }), HasSubstr("is not one of"));

  EXPECT_EQ(class_of({"0", ""}, {"POS", "NEG"}, {"neg", "pos"}), 1);
  EXPECT_EQ(class_of({"0", ""}, {"bad", "good"}, {"neg", "pos"}), 0);
  EXPECT_EQ(class_of({"1", ""}, {"0", "1"}, {"neg", "pos"}), 1);
  EXPECT_EQ(class_of({"1", ""}, {"1", "2"}, {"1", "2"}), 1);
  EXPECT_THAT(refusal([] {
                class_of({"0", ""}, {"pos", "bad"}, {"neg", "pos"});
              }),
              HasSubstr("\"neg\" is not one of"));
}

}  // namespace
}  // namespace lockstep::test
