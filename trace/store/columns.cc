#include "trace/store/columns.h"

#include <algorithm>
#include <array>
#include <tuple>
#include <utility>

#include "trace/store/block_io.h"

namespace tracerd::trd {
namespace {

constexpr size_t kMaxVarintBytes = 10;
constexpr size_t kColumnHeaderBytes = 5;
constexpr uint8_t kArgsColumn = 255;  // not rows, but EventBlock::args from index 1, as strings

// May also write to the byte after the result.
char* PutVarint(char* out, uint64_t value) {
  // Whether a time or a name takes one byte or two is a coin toss, so do not branch on it.
  if (value < 0x4000) [[likely]] {
    const uint64_t is_long = value >= 0x80 ? 1 : 0;
    out[0] = static_cast<char>(value | is_long << 7);
    out[1] = static_cast<char>(value >> 7);
    return out + 1 + is_long;
  }
  for (; value >= 0x80; value >>= 7) *out++ = static_cast<char>(value | 0x80);
  *out++ = static_cast<char>(value);
  return out;
}

class VarintReader {
 public:
  explicit VarintReader(std::string_view bytes) : rest_(bytes) {}

  uint64_t Next() {
    uint64_t value = 0;
    for (int shift = 0; shift < 64 && !rest_.empty(); shift += 7) {
      const auto byte = static_cast<uint8_t>(rest_.front());
      rest_.remove_prefix(1);
      value |= uint64_t{byte & 0x7fU} << shift;
      if (byte < 0x80) return value;
    }
    failed_ = true;
    return 0;
  }

  std::string_view Take(uint64_t size) {
    failed_ |= size > rest_.size();
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  bool done() const { return rest_.empty(); }
  bool failed() const { return failed_; }

 private:
  std::string_view rest_;
  bool failed_ = false;
};

uint64_t Zigzag(uint64_t delta) { return delta << 1 ^ -(delta >> 63); }
uint64_t Unzigzag(uint64_t code) { return code >> 1 ^ -(code & 1); }

struct Plain {
  static char* Put(char* out, uint64_t value) { return PutVarint(out, value); }
  static uint64_t Get(VarintReader& in) { return in.Next(); }
};

// The zigzagged difference from the row before.
struct Delta {
  uint64_t last = 0;

  char* Put(char* out, uint64_t value) {
    return PutVarint(out, Zigzag(value - std::exchange(last, value)));
  }
  uint64_t Get(VarintReader& in) { return last += Unzigzag(in.Next()); }
};

// For columns that are often 0. 0 is itself; 1 says that the value follows; more is 2 plus the
// zigzagged difference from the last value that was not 0.
struct SparseDelta {
  uint64_t last = 0;

  char* Put(char* out, uint64_t value) {
    if (value == 0) return PutVarint(out, 0);
    const uint64_t code = Zigzag(value - std::exchange(last, value)) + 2;
    return code < 2 ? PutVarint(PutVarint(out, 1), value) : PutVarint(out, code);
  }
  uint64_t Get(VarintReader& in) {
    const uint64_t code = in.Next();
    if (code == 0) return 0;
    return last = code == 1 ? in.Next() : last + Unzigzag(code - 2);
  }
};

// With kBase, the column holds the member less that other one, whose column must come earlier.
template <uint8_t kId, auto kMember, typename Coding, auto kBase = nullptr>
struct Column {
  template <typename Row>
  static uint64_t BaseOf(const Row& row) {
    if constexpr (std::is_null_pointer_v<decltype(kBase)>) {
      return 0;
    } else {
      return row.*kBase;
    }
  }

  template <typename Row>
  static char* Encode(char* header, std::span<const Row> rows) {
    const auto is_blank = [](const Row& row) {
      return (static_cast<uint64_t>(row.*kMember) | BaseOf(row)) == 0;
    };
    if (std::all_of(rows.begin(), rows.end(), is_blank)) return header;
    Coding coding;
    char* out = header + kColumnHeaderBytes;
    for (const Row& row : rows) {
      out = coding.Put(out, static_cast<uint64_t>(row.*kMember) - BaseOf(row));
    }
    header[0] = static_cast<char>(kId);
    BytesOf(static_cast<uint32_t>(out - header - kColumnHeaderBytes)).copy(header + 1, 4);
    return out;
  }

  template <typename Row>
  static bool DecodeIfMine(uint8_t id, std::string_view bytes, std::vector<Row>& rows) {
    if (id != kId) return true;
    Coding coding;
    VarintReader in(bytes);
    for (Row& row : rows) {
      using Member = std::remove_reference_t<decltype(row.*kMember)>;
      row.*kMember = static_cast<Member>(coding.Get(in) + BaseOf(row));
    }
    return in.done() && !in.failed();
  }
};

using EventColumns = std::tuple<                   //
    Column<1, &Event::start, Delta>,               //
    Column<2, &Event::end, Plain, &Event::start>,  //
    Column<3, &Event::id, SparseDelta>,            //
    Column<4, &Event::value, SparseDelta>,         //
    Column<5, &Event::link, SparseDelta>,          //
    Column<6, &Event::name, Plain>,                //
    Column<7, &Event::stack, Plain>,               //
    Column<8, &Event::args, Plain>,                //
    Column<9, &Event::kind, Plain>,                //
    Column<10, &Event::flags, Plain>,              //
    Column<11, &Event::module, Plain>>;

using LinkColumns = std::tuple<                   //
    Column<1, &Link::launch_start, SparseDelta>,  //
    Column<2, &Link::op_id, SparseDelta>,         //
    Column<3, &Link::forward, SparseDelta>,       //
    Column<4, &Link::launch_track, Plain>,        //
    Column<5, &Link::op_track, Plain>,            //
    Column<6, &Link::op_name, Plain>,             //
    Column<7, &Link::span_name, Plain>,           //
    Column<8, &Link::stack, Plain>,               //
    Column<9, &Link::flags, Plain>,               //
    Column<10, &Link::module, Plain>>;

// Leaves `spare` bytes of `buffer` after the result.
template <typename Columns, typename Row>
size_t EncodeRows(std::span<const Row> rows, size_t spare, std::string& buffer) {
  const size_t worst =
      std::tuple_size_v<Columns> * (kColumnHeaderBytes + rows.size() * (kMaxVarintBytes + 1));
  if (buffer.size() < worst + spare) buffer.resize(worst + spare);
  char* out = buffer.data();
  std::apply([&](auto... column) { ((out = column.Encode(out, rows)), ...); }, Columns{});
  return out - buffer.data();
}

template <typename Columns, typename Row>
bool DecodeRows(std::string_view payload, std::vector<Row>& rows, std::vector<std::string>& args) {
  VarintReader in(payload);
  bool ok = true;
  while (ok && !in.done()) {
    const auto id = static_cast<uint8_t>(in.Take(1).front());
    const std::string_view bytes = in.Take(FromBytes<uint32_t>(in.Take(4)).value_or(0));
    ok = !in.failed() && (id != kArgsColumn || DecodeStrings(bytes, args));
    std::apply([&](auto... column) { ok = (ok && ... && column.DecodeIfMine(id, bytes, rows)); },
               Columns{});
  }
  return ok;
}

}  // namespace

std::string_view ColumnEncoder::Encode(const EventBlock& block) {
  const std::string strings = EncodeStrings(std::span(block.args).subspan(1));
  std::string args;
  if (!strings.empty()) {
    args += static_cast<char>(kArgsColumn);
    args.append(BytesOf(static_cast<uint32_t>(strings.size()))).append(strings);
  }
  const size_t size = EncodeRows<EventColumns>(std::span(block.events), args.size(), buffer_);
  args.copy(&buffer_[size], args.size());
  return {buffer_.data(), size + args.size()};
}

std::string_view ColumnEncoder::Encode(std::span<const Link> links) {
  const size_t size = EncodeRows<LinkColumns>(links, 0, buffer_);
  return {buffer_.data(), size};
}

std::string EncodeStrings(std::span<const std::string> strings) {
  std::string payload;
  std::array<char, kMaxVarintBytes> length{};
  for (const std::string& text : strings) {
    payload.append(length.data(), PutVarint(length.data(), text.size())).append(text);
  }
  return payload;
}

std::optional<EventBlock> DecodeEvents(const BlockInfo& info, std::string_view payload) {
  EventBlock block{info.track, info.from, info.to, std::vector<Event>(info.rows)};
  if (!DecodeRows<EventColumns>(payload, block.events, block.args)) return std::nullopt;
  return block;
}

std::optional<std::vector<Link>> DecodeLinks(size_t rows, std::string_view payload) {
  std::vector<Link> links(rows);
  std::vector<std::string> no_args;
  if (!DecodeRows<LinkColumns>(payload, links, no_args)) return std::nullopt;
  return links;
}

bool DecodeStrings(std::string_view payload, std::vector<std::string>& append_to) {
  VarintReader in(payload);
  while (!in.done() && !in.failed()) append_to.emplace_back(in.Take(in.Next()));
  return !in.failed();
}

}  // namespace tracerd::trd
