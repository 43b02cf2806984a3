#include "trace/store/columns.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <tuple>
#include <utility>

#include "trace/store/args_column.h"
#include "trace/store/block_io.h"

namespace tracerd::store::trd {
namespace {

constexpr size_t kMaxVarintBytes = 10;
constexpr size_t kColumnHeaderBytes = 5;
// So many rows stay in the first-level cache while each column has its turn.
constexpr size_t kTileRows = 128;

char* PutVarint(char* out, uint64_t value) {
  for (; value >= 0x80; value >>= 7) *out++ = static_cast<char>(value | 0x80);
  *out++ = static_cast<char>(value);
  return out;
}

// For times and names. Whether one takes a byte or two is a coin toss, so this does not branch on
// it. May also write to the byte after the result.
char* PutWideVarint(char* out, uint64_t value) {
  if (value >= 0x4000) [[unlikely]] {
    return PutVarint(out, value);
  }
  const uint64_t is_long = value >= 0x80 ? 1 : 0;
  out[0] = static_cast<char>(value | is_long << 7);
  out[1] = static_cast<char>(value >> 7);
  return out + 1 + is_long;
}

class VarintReader {
 public:
  VarintReader() = default;
  explicit VarintReader(std::string_view bytes) : at_(bytes.data()), end_(at_ + bytes.size()) {}

  // Like PutWideVarint.
  uint64_t NextWide() {
    if (end_ - at_ >= 2) [[likely]] {
      const uint64_t low = static_cast<uint8_t>(at_[0]);
      const uint64_t high = static_cast<uint8_t>(at_[1]);
      if ((low & high) < 0x80) [[likely]] {
        at_ += 1 + (low >> 7);
        return low + ((high - 1) << 7 & -(low >> 7));
      }
    }
    return Next();
  }

  uint64_t Next() {
    if (!done() && static_cast<uint8_t>(*at_) < 0x80) [[likely]] {
      return *at_++;
    }
    uint64_t value = 0;
    for (int shift = 0; shift < 64 && !done(); shift += 7) {
      const auto byte = static_cast<uint8_t>(*at_++);
      value |= uint64_t{byte & 0x7fU} << shift;
      if (byte < 0x80) return value;
    }
    failed_ = true;
    return 0;
  }

  std::string_view Take(uint64_t size) {
    const std::string_view taken = std::string_view(at_, end_).substr(0, size);
    failed_ |= taken.size() != size;
    at_ += taken.size();
    return taken;
  }

  // The next `count` values, if each takes one byte and none is `unless`. Otherwise null.
  const uint8_t* TakeSmall(size_t count, int unless) {
    if (static_cast<size_t>(end_ - at_) < count || count % sizeof(uint64_t) != 0) return nullptr;
    for (size_t i = 0; i < count; i += sizeof(uint64_t)) {
      uint64_t word = 0;
      std::memcpy(&word, at_ + i, sizeof(word));
      if ((word & 0x8080808080808080) != 0) return nullptr;
    }
    if (unless >= 0 && std::memchr(at_, unless, count) != nullptr) return nullptr;
    return reinterpret_cast<const uint8_t*>(std::exchange(at_, at_ + count));
  }

  bool done() const { return at_ == end_; }
  bool failed() const { return failed_; }

 private:
  const char* at_ = nullptr;
  const char* end_ = nullptr;
  bool failed_ = false;
};

uint64_t Zigzag(uint64_t delta) { return delta << 1 ^ -(delta >> 63); }
uint64_t Unzigzag(uint64_t code) { return code >> 1 ^ -(code & 1); }

// A coding's FromCode gives the value for a whole code. Only its kEscape has more after it.
struct Plain {
  static constexpr int kEscape = -1;

  static uint64_t FromCode(uint64_t code) { return code; }
  static char* Put(char* out, uint64_t value) { return PutVarint(out, value); }
  static uint64_t Get(VarintReader& in) { return in.Next(); }
};

// The same bytes as Plain.
struct Wide : Plain {
  static char* Put(char* out, uint64_t value) { return PutWideVarint(out, value); }
  static uint64_t Get(VarintReader& in) { return in.NextWide(); }
};

// The zigzagged difference from the row before.
struct Delta {
  static constexpr int kEscape = -1;
  uint64_t last = 0;

  uint64_t FromCode(uint64_t code) { return last += Unzigzag(code); }
  char* Put(char* out, uint64_t value) {
    return PutWideVarint(out, Zigzag(value - std::exchange(last, value)));
  }
  uint64_t Get(VarintReader& in) { return FromCode(in.NextWide()); }
};

// For columns that are often 0. 0 is itself; 1 says that the value follows; more is 2 plus the
// zigzagged difference from the last value that was not 0.
struct SparseDelta {
  static constexpr int kEscape = 1;
  uint64_t last = 0;

  uint64_t FromCode(uint64_t code) {
    const uint64_t mask = code != 0 ? UINT64_MAX : 0;
    return (last += Unzigzag(code - 2) & mask) & mask;
  }
  char* Put(char* out, uint64_t value) {
    if (value == 0) return PutVarint(out, 0);
    const uint64_t code = Zigzag(value - std::exchange(last, value)) + 2;
    return code < 2 ? PutVarint(PutVarint(out, 1), value) : PutVarint(out, code);
  }
  uint64_t Get(VarintReader& in) {
    const uint64_t code = in.Next();
    return code == kEscape ? last = in.Next() : FromCode(code);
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

  // Each of these works on copies of its members, which then stay in registers.
  struct Writer {
    char* header = nullptr;
    char* out = nullptr;  // null as long as every row has been blank
    Coding coding;

    template <typename Row>
    [[gnu::flatten]] void Put(std::span<const Row> tile, size_t rows_before) {
      const auto is_blank = [](const Row& row) {
        return (static_cast<uint64_t>(row.*kMember) | BaseOf(row)) == 0;
      };
      if (out == nullptr && std::all_of(tile.begin(), tile.end(), is_blank)) return;
      char* at = out != nullptr ? out : std::fill_n(header + kColumnHeaderBytes, rows_before, 0);
      Coding own = coding;
      for (const Row& row : tile) {
        // A block has left the caches by the time that it is written.
        if constexpr (kId == 1) __builtin_prefetch(&row + kTileRows, /*rw=*/0, /*locality=*/2);
        at = own.Put(at, static_cast<uint64_t>(row.*kMember) - BaseOf(row));
      }
      coding = own;
      out = at;
    }

    // Returns where the next column goes.
    char* MoveTo(char* place) const {
      if (out == nullptr) return place;
      header[0] = static_cast<char>(kId);
      BytesOf(static_cast<uint32_t>(out - header - kColumnHeaderBytes)).copy(header + 1, 4);
      std::memmove(place, header, out - header);
      return place + (out - header);
    }
  };

  struct Reader {
    bool is_present = false;
    VarintReader in;
    Coding coding;

    void TakeIfMine(uint8_t id, std::string_view bytes) {
      if (id == kId) *this = {true, VarintReader(bytes), {}};
    }

    template <typename Row>
    [[gnu::flatten]] void Get(std::span<Row> tile) {
      if (!is_present) return;
      Reader own = *this;
      using Member = std::remove_reference_t<decltype(tile[0].*kMember)>;
      // Most columns hold only small codes, whose places do not wait for the ones before.
      if (const uint8_t* code = own.in.TakeSmall(tile.size(), Coding::kEscape)) {
#pragma GCC unroll 4
        for (Row& row : tile)
          row.*kMember = static_cast<Member>(own.coding.FromCode(*code++) + BaseOf(row));
      } else {
        for (Row& row : tile)
          row.*kMember = static_cast<Member>(own.coding.Get(own.in) + BaseOf(row));
      }
      *this = own;
    }

    bool IsUsedUp() const { return in.done() && !in.failed(); }
  };
};

using EventColumns = std::tuple<                                //
    Column<1, &model::Event::start, Delta>,                     //
    Column<2, &model::Event::end, Wide, &model::Event::start>,  //
    Column<3, &model::Event::id, SparseDelta>,                  //
    Column<4, &model::Event::value, SparseDelta>,               //
    Column<5, &model::Event::link, SparseDelta>,                //
    Column<6, &model::Event::name, Wide>,                       //
    Column<7, &model::Event::stack, Plain>,                     //
    Column<8, &model::Event::args, Plain>,                      //
    Column<9, &model::Event::kind, Plain>,                      //
    Column<10, &model::Event::flags, Plain>,                    //
    Column<11, &model::Event::module, Plain>>;

using LinkColumns = std::tuple<                          //
    Column<1, &model::Link::launch_start, SparseDelta>,  //
    Column<2, &model::Link::op_id, SparseDelta>,         //
    Column<3, &model::Link::forward, SparseDelta>,       //
    Column<4, &model::Link::launch_track, Plain>,        //
    Column<5, &model::Link::op_track, Plain>,            //
    Column<6, &model::Link::op_name, Plain>,             //
    Column<7, &model::Link::span_name, Plain>,           //
    Column<8, &model::Link::stack, Plain>,               //
    Column<9, &model::Link::flags, Plain>,               //
    Column<10, &model::Link::module, Plain>>;

// Leaves `spare` bytes of `buffer` after the result.
template <typename Row, typename... Writers>
size_t WriteColumns(std::span<const Row> rows, size_t spare, std::string& buffer,
                    Writers... columns) {
  const size_t worst = kColumnHeaderBytes + rows.size() * (kMaxVarintBytes + 1);
  if (buffer.size() < sizeof...(columns) * worst + spare)
    buffer.resize(sizeof...(columns) * worst + spare);
  char* out = buffer.data();
  ((columns.header = std::exchange(out, out + worst)), ...);
  for (size_t done = 0; done < rows.size(); done += kTileRows)
    (columns.Put(rows.subspan(done, std::min(kTileRows, rows.size() - done)), done), ...);
  out = buffer.data();
  ((out = columns.MoveTo(out)), ...);
  return out - buffer.data();
}

template <typename Row, typename... Readers>
bool ReadColumns(std::string_view payload, size_t count, std::vector<Row>& rows,
                 std::vector<std::string>& args, Readers... columns) {
  for (VarintReader in(payload); !in.done();) {
    const auto id = static_cast<uint8_t>(in.Take(1).front());
    const std::string_view bytes = in.Take(FromBytes<uint32_t>(in.Take(4)).value_or(0));
    const bool has_args = id == kArgsColumn || id == kPlainArgsColumn;
    if (in.failed() || (has_args && !DecodeArgsColumn(id, bytes, args))) return false;
    (columns.TakeIfMine(id, bytes), ...);
  }
  rows.reserve(count);
  for (size_t done = 0; done < count; done += kTileRows) {
    rows.resize(std::min(count, done + kTileRows));
    (columns.Get(std::span(rows).subspan(done)), ...);
  }
  return (columns.IsUsedUp() && ...);
}

template <typename Row, typename... Columns>
size_t EncodeRows(std::tuple<Columns...> /*layout*/, std::span<const Row> rows, size_t spare,
                  std::string& buffer) {
  return WriteColumns(rows, spare, buffer, typename Columns::Writer{}...);
}

template <typename Row, typename... Columns>
bool DecodeRows(std::tuple<Columns...> /*layout*/, std::string_view payload, size_t count,
                std::vector<Row>& rows, std::vector<std::string>& args) {
  return ReadColumns(payload, count, rows, args, typename Columns::Reader{}...);
}

}  // namespace

std::string_view ColumnEncoder::Encode(const model::EventBlock& block) {
  const std::string args = EncodeArgsColumn(kArgsColumn, std::span(block.args).subspan(1));
  const size_t size = EncodeRows(EventColumns{}, std::span(block.events), args.size(), buffer_);
  args.copy(&buffer_[size], args.size());
  return {buffer_.data(), size + args.size()};
}

std::string_view ColumnEncoder::Encode(std::span<const model::Link> links) {
  const size_t size = EncodeRows(LinkColumns{}, links, 0, buffer_);
  return {buffer_.data(), size};
}

std::string EncodeStrings(std::span<const std::string> strings) {
  size_t most = 0;
  for (const std::string& text : strings) most += kMaxVarintBytes + text.size();
  std::string payload;
  payload.reserve(most);
  std::array<char, kMaxVarintBytes> length{};
  for (const std::string& text : strings) {
    payload.append(length.data(), PutVarint(length.data(), text.size())).append(text);
  }
  return payload;
}

std::optional<model::EventBlock> DecodeEvents(const model::BlockInfo& info,
                                              std::string_view payload) {
  model::EventBlock block{info.track, info.from, info.to, {}};
  if (!DecodeRows(EventColumns{}, payload, info.rows, block.events, block.args))
    return std::nullopt;
  return block;
}

std::optional<std::vector<model::Link>> DecodeLinks(size_t rows, std::string_view payload) {
  std::vector<model::Link> links;
  std::vector<std::string> no_args;
  if (!DecodeRows(LinkColumns{}, payload, rows, links, no_args)) return std::nullopt;
  return links;
}

bool DecodeStrings(std::string_view payload, std::vector<std::string>& append_to) {
  VarintReader in(payload);
  while (!in.done() && !in.failed()) append_to.emplace_back(in.Take(in.Next()));
  return !in.failed();
}

}  // namespace tracerd::store::trd
