#include "trace/model/args.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <random>

#include "trace/model/args_json.h"

namespace tracerd::model {
namespace {

std::string Typed(std::string_view members) { return FromJsonMembers(members).value(); }
std::string RoundTrip(std::string_view members) { return ToJsonMembers(Args(Typed(members))); }

// Members in the layout that tracerd writes, with every kind of key and value.
class RandomJson {
 public:
  explicit RandomJson(uint64_t seed) : random_(seed) {}

  // NOLINTBEGIN(misc-no-recursion): `depth` bounds it
  std::string Members(int depth = 0) {
    std::string json;
    for (size_t left = Below(6); left > 0; --left) {
      const auto key = static_cast<Key>(2 + Below(kKeys - 2));
      json += json.empty() ? "" : ", ";
      if (Below(8) == 0) {
        json += R"("Concrete Inputs": )" + List([&] { return '"' + Printed() + '"'; });
      } else {
        json += Below(2) == 0 ? Text() : fmt::format("\"{}\"", *SpellingOf({key, "", {}}));
        json += ": " + Any(depth);
      }
    }
    return json;
  }

 private:
  std::string Any(int depth) {
    switch (Below(depth < 3 ? 6 : 4)) {
      case 0:
        return Pick({"null", "true", "false"});
      case 1:
        return Text();
      case 2:
      case 3:
        return Number();
      case 4:
        return List([&] { return Any(depth + 1); });
      default:
        return '{' + Members(depth + 1) + '}';
    }
  }

  template <typename Item>
  std::string List(Item item) {
    std::string json = "[";
    for (size_t left = Below(5); left > 0; --left) json += item() + (left > 1 ? ", " : "");
    return json + ']';
  }
  // NOLINTEND(misc-no-recursion)

  size_t Below(size_t limit) { return random_() % limit; }
  std::string Pick(std::initializer_list<const char*> all) {
    return all.begin()[Below(all.size())];
  }
  std::string Repeat(size_t most, std::initializer_list<const char*> pieces) {
    std::string text;
    for (size_t left = Below(most + 1); left > 0; --left) text += Pick(pieces);
    return text;
  }
  std::string Digits(size_t most) { return Repeat(most, {"0", "0", "0", "1", "3", "5", "9", "9"}); }

  std::string Number() {
    std::string json = Pick({"", "", "-"});
    json += Below(3) == 0 ? "0" : '1' + Digits(Below(22));
    if (Below(2) == 0) json += '.' + Digits(Below(18)) + Pick({"0", "1", "7"});
    if (Below(6) == 0) json += Pick({"e", "e+", "e-", "E-0"}) + std::to_string(Below(400));
    return json;
  }
  std::string Text() {
    return '"' + Repeat(Below(200), {"a", "\\\"", "\\\\", "\\n", "\\u0000", "é", "]", ", "}) + '"';
  }
  std::string Printed() {
    const std::string inside = Repeat(5, {"1", "0", "-", "True", "False", ", ", ", ", ".", "["});
    return Below(2) == 0 ? inside : '[' + inside + ']';
  }

  std::mt19937_64 random_;
};

TEST(ArgsTest, EachTypeComesBackAsItWasAdded) {
  const std::string coded = ArgsBuilder()
                                .Add(Key::kSequence, INT64_MIN)
                                .Add(Key::kBytes, INT64_MAX)
                                .Add(Key::kBackend, "gloo")
                                .Add("ratio", 0.25)
                                .Add("is warm", false)
                                .Take();
  const Args args(coded);
  EXPECT_EQ(args[Key::kSequence].integer(), INT64_MIN);
  EXPECT_EQ(args[Key::kBytes].integer(), INT64_MAX);
  EXPECT_EQ(args[Key::kBackend].text(), "gloo");
  EXPECT_EQ(args.Named("ratio").real(), 0.25);
  EXPECT_EQ(args.Named("is warm").boolean(), false);
  EXPECT_TRUE(args.Named("is warm"));
  EXPECT_FALSE(args[Key::kStream]);
}

TEST(ArgsTest, AValueOfAnotherTypeGivesNothing) {
  const std::string coded = Typed(R"("a": 12, "b": "x", "c": [1], "d": null, "e": true)");
  const Args args(coded);
  EXPECT_EQ(args.Named("a").text(), "");
  EXPECT_TRUE(args.Named("b").items().empty());
  EXPECT_EQ(args.Named("c")[0].integer(), 1);
  EXPECT_FALSE(args.Named("c")[1]);
  EXPECT_EQ(args.Named("d").boolean(), std::nullopt);
  for (const char* name : {"b", "c", "d", "e", "absent"})
    EXPECT_EQ(args.Named(name).real(), std::nullopt) << name;
}

TEST(ArgsTest, AWholeNumberIsAnIntegerHoweverItIsWritten) {
  for (const char* json : {"7", "7.0", "7.000", "0.7e1", R"("7")", R"("7.0")"})
    EXPECT_EQ(ParsedJson(json).value().integer(), 7) << json;
  EXPECT_EQ(ParsedJson("9007199254740993.0").value().integer(), 9007199254740993);
  for (const char* json : {"7.5", "9223372036854775808", "1e999", R"("7 ")", R"("nan")"})
    EXPECT_EQ(ParsedJson(json).value().integer(), std::nullopt) << json;
}

TEST(ArgsTest, OnlyNumbersThatWouldChangeKeepTheirDigits) {
  for (const char* json : {"0", "-9223372036854775808", "2.0", "-0.0", "0.1", "1e+20", "1e-05"})
    EXPECT_NE(ParsedJson(json).value().type(), Type::kDigits) << json;
  for (const char* json : {"-0", "18446744073709551615", "2.50", "1e5", "1e999", "0.00001"})
    EXPECT_EQ(ParsedJson(json).value().digits(), json);
}

TEST(ArgsTest, WhatJsonHasNoNumberForIsStillWrittenAsJson) {
  const std::string coded = ArgsBuilder().Add("a", -HUGE_VAL).Add("b", UINT64_MAX).Take();
  EXPECT_EQ(ToJsonMembers(Args(coded)), R"("a": "-inf", "b": 18446744073709551615)");
}

TEST(ArgsTest, AnAttributeIsNeverTakenForTheKeyThatItIsSpelledLike) {
  const std::string coded = ArgsBuilder().Add("Seq", 1).Add(Key::kStream, 2).Take();
  EXPECT_FALSE(Args(coded)[Key::kSequence]);
  EXPECT_FALSE(Args(coded).Named("stream"));
  EXPECT_EQ(ToJsonMembers(Args(coded)), R"("Seq": 1, "stream": 2)");
}

TEST(ArgsTest, EachKeyHasItsOwnSpelling) {
  for (size_t number = static_cast<size_t>(Key::kExtras) + 1; number < kKeys; ++number) {
    const auto key = static_cast<Key>(number);
    EXPECT_EQ(KeySpelled(*SpellingOf({key, "", {}})), key);
  }
}

TEST(ArgsTest, AKeyOfANewerVersionIsSkipped) {
  const std::string coded = ArgsBuilder().Add(Key{255}, 1).Add(Key::kStream, 2).Take();
  EXPECT_TRUE(Args(coded).IsValid());
  EXPECT_EQ(ToJsonMembers(Args(coded)), R"("stream": 2)");
}

TEST(ArgsTest, QuotedInputsAreNumbersAndGoBackIntoQuotes) {
  const char* json = R"("Concrete Inputs": ["", "[2, -1]", "True", "0.5", "007"])";
  const std::string coded = Typed(json);
  EXPECT_EQ(JsonOf(Args(coded)[Key::kInputValues]), R"(["", [2, -1], true, "0.5", "007"])");
  EXPECT_EQ(RoundTrip(json), json);
}

TEST(ArgsTest, OnlyTheFirstMemberCanBeTheExtras) {
  const std::string coded = Typed(R"("tracerd.event": {"id": 3}, "tracerd.event": {"id": 4})");
  EXPECT_EQ(Args(coded).extras().Named("id").integer(), 3);
  const Args own = Args(coded).WithoutExtras();
  EXPECT_EQ(own.Named("tracerd.event").members().Named("id").integer(), 4);
  const std::string again = Typed(ToJsonMembers(own));
  EXPECT_EQ(Args(again).WithoutExtras().coded(), own.coded());
}

TEST(ArgsTest, NestingIsBounded) {
  const auto nested = [](size_t depth) {
    return "\"a\": " + std::string(depth, '[') + std::string(depth, ']');
  };
  const std::string deepest = Typed(nested(kMaxArgsDepth));
  EXPECT_TRUE(Args(deepest).IsValid());
  EXPECT_EQ(FromJsonMembers(nested(kMaxArgsDepth + 1)), std::nullopt);
  ArgsBuilder deeper;
  deeper.Begin("a").PutList([&] { deeper.Put(Args(deepest).Named("a")); });
  EXPECT_FALSE(deeper.args().IsValid());
}

TEST(ArgsTest, TextThatIsNotMembersIsRefused) {
  for (const char* bad : {"\"a\"", "\"a\": ", "\"a\": [1", "a: 1", "\"a\": 1}, {", "\"a\": 1,"})
    EXPECT_EQ(FromJsonMembers(bad), std::nullopt) << bad;
}

TEST(ArgsTest, AnyJsonComesBackLetterForLetter) {
  for (uint64_t seed = 0; seed < 5000; ++seed) {
    const std::string json = RandomJson(seed).Members();
    ASSERT_TRUE(Args(Typed(json)).IsValid()) << json;
    ASSERT_EQ(RoundTrip(json), json) << "seed " << seed;
  }
}

TEST(ArgsTest, AnyDoubleKeepsItsBitsThroughJson) {
  std::mt19937_64 random(1);
  for (int i = 0; i < 20000; ++i) {
    const auto number = std::bit_cast<double>(random());
    if (!std::isnormal(number)) continue;
    const std::string coded = ArgsBuilder().Add("x", number).Take();
    ASSERT_EQ(Typed(ToJsonMembers(Args(coded))), coded) << number;
  }
}

TEST(ArgsTest, OnlyACutBetweenMembersIsValid) {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    const std::string coded = Typed(RandomJson(seed).Members());
    std::string_view rest = coded;
    for (size_t size = 0; size <= coded.size(); ++size) {
      const bool is_between = size == coded.size() - rest.size();
      if (is_between) Member::Take(rest);
      ASSERT_EQ(Args(coded.substr(0, size)).IsValid(), is_between) << "seed " << seed;
    }
  }
}

TEST(ArgsTest, DamagedBytesAreRefusedOrStillWriteJson) {
  std::mt19937_64 random(1);
  int refused = 0;
  for (uint64_t seed = 0; seed < 5000; ++seed) {
    std::string coded = Typed(RandomJson(seed).Members());
    if (coded.empty()) continue;
    coded[random() % coded.size()] = static_cast<char>(random());
    if (!Args(coded).IsValid()) {
      ++refused;
    } else {
      ASSERT_TRUE(FromJsonMembers(ToJsonMembers(Args(coded)))) << "seed " << seed;
    }
  }
  EXPECT_GT(refused, 100);
}

}  // namespace
}  // namespace tracerd::model
