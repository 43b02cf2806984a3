#include "daemon/ship/parquet_writer.h"

#include <zstd.h>

namespace tracerd::ship {
namespace {

constexpr std::string_view kMagic = "PAR1";
constexpr int64_t kRowsInAGroup = 1 << 16;

// The values of enums in parquet.thrift.
constexpr int32_t kInt64 = 2;
constexpr int32_t kByteArray = 6;
constexpr int32_t kRequired = 0;
constexpr int32_t kUtf8 = 0;
constexpr int32_t kTimestampMicros = 10;
constexpr int32_t kPlain = 0;
constexpr int32_t kRunLength = 3;
constexpr int32_t kZstd = 6;
constexpr int32_t kDataPage = 0;

// A struct in Thrift's compact protocol. Fields must be added in order of their ids.
class Thrift {
 public:
  enum Type : uint8_t { kI32 = 5, kI64 = 6, kBinary = 8, kList = 9, kStruct = 12 };

  static std::string Varint(uint64_t value) {
    std::string bytes;
    for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
    return bytes + static_cast<char>(value);
  }
  // Zigzag coding doubles a number that is not negative.
  static std::string Number(int64_t value) { return Varint(static_cast<uint64_t>(value) * 2); }
  static std::string Binary(std::string_view text) { return Varint(text.size()).append(text); }

  Thrift& I32(int id, int64_t value) { return Field(id, kI32, Number(value)); }
  Thrift& I64(int id, int64_t value) { return Field(id, kI64, Number(value)); }
  Thrift& Text(int id, std::string_view text) { return Field(id, kBinary, Binary(text)); }
  Thrift& Struct(int id, const Thrift& inner) { return Field(id, kStruct, inner.Bytes()); }
  Thrift& List(int id, Type type, const std::vector<std::string>& items) {
    constexpr size_t kLong = 15;
    std::string bytes(1, static_cast<char>(std::min(items.size(), kLong) << 4 | type));
    if (items.size() >= kLong) bytes += Varint(items.size());
    for (const std::string& item : items) bytes += item;
    return Field(id, kList, bytes);
  }
  std::string Bytes() const { return bytes_ + '\0'; }

 private:
  Thrift& Field(int id, Type type, const std::string& value) {
    bytes_ += static_cast<char>((id - std::exchange(last_id_, id)) << 4 | type);
    bytes_ += value;
    return *this;
  }

  std::string bytes_;
  int last_id_ = 0;
};

template <typename Number>
std::string_view BytesOf(const Number& number) {
  return {reinterpret_cast<const char*>(&number), sizeof(number)};
}

int32_t PhysicalType(const Column& column) {
  return column.type == Column::kText ? kByteArray : kInt64;
}

std::string SchemaElement(const Column& column) {
  Thrift element;
  element.I32(1, PhysicalType(column)).I32(3, kRequired).Text(4, column.name);
  if (column.type != Column::kInteger)
    element.I32(6, column.type == Column::kText ? kUtf8 : kTimestampMicros);
  return element.Bytes();
}

}  // namespace

ParquetWriter::ParquetWriter(std::span<const Column> columns, ByteSink sink)
    : columns_(columns), sink_(std::move(sink)), values_(columns.size()) {
  Write(kMagic);
}

void ParquetWriter::Add(int64_t value) {
  values_[column_] += BytesOf(value);
  NextColumn();
}

void ParquetWriter::Add(std::string_view text) {
  values_[column_].append(BytesOf(static_cast<uint32_t>(text.size()))).append(text);
  NextColumn();
}

void ParquetWriter::NextColumn() {
  column_ = (column_ + 1) % columns_.size();
  if (column_ == 0 && ++rows_ == kRowsInAGroup) WriteRowGroup();
}

void ParquetWriter::Write(std::string_view bytes) {
  if (status_.ok()) status_ = sink_(bytes);
  offset_ += std::ssize(bytes);
}

void ParquetWriter::WriteRowGroup() {
  std::vector<std::string> chunks;
  int64_t bytes = 0;
  for (size_t i = 0; i < columns_.size(); ++i) {
    const std::string values = std::exchange(values_[i], {});
    std::string page(ZSTD_compressBound(values.size()), '\0');
    const size_t size =
        ZSTD_compress(page.data(), page.size(), values.data(), values.size(), ZSTD_CLEVEL_DEFAULT);
    if (ZSTD_isError(size) != 0)
      return status_.Update(absl::InternalError(ZSTD_getErrorName(size)));
    page.resize(size);
    const std::string header =
        Thrift()
            .I32(1, kDataPage)
            .I32(2, std::ssize(values))
            .I32(3, std::ssize(page))
            .Struct(5, Thrift().I32(1, rows_).I32(2, kPlain).I32(3, kRunLength).I32(4, kRunLength))
            .Bytes();
    const Thrift metadata = Thrift()
                                .I32(1, PhysicalType(columns_[i]))
                                .List(2, Thrift::kI32, {Thrift::Number(kPlain)})
                                .List(3, Thrift::kBinary, {Thrift::Binary(columns_[i].name)})
                                .I32(4, kZstd)
                                .I64(5, rows_)
                                .I64(6, std::ssize(header) + std::ssize(values))
                                .I64(7, std::ssize(header) + std::ssize(page))
                                .I64(9, offset_);
    chunks.push_back(Thrift().I64(2, 0).Struct(3, metadata).Bytes());
    bytes += std::ssize(header) + std::ssize(values);
    Write(header);
    Write(page);
  }
  row_groups_.push_back(
      Thrift().List(1, Thrift::kStruct, chunks).I64(2, bytes).I64(3, rows_).Bytes());
  all_rows_ += std::exchange(rows_, 0);
}

absl::Status ParquetWriter::Finish() {
  if (rows_ != 0) WriteRowGroup();
  std::vector<std::string> schema = {
      Thrift().Text(4, "schema").I32(5, std::ssize(columns_)).Bytes()};
  for (const Column& column : columns_) schema.push_back(SchemaElement(column));
  const std::string footer = Thrift()
                                 .I32(1, 1)
                                 .List(2, Thrift::kStruct, schema)
                                 .I64(3, all_rows_)
                                 .List(4, Thrift::kStruct, row_groups_)
                                 .Text(6, "tracerd version " TRACERD_VERSION)
                                 .Bytes();
  Write(footer);
  Write(BytesOf(static_cast<uint32_t>(footer.size())));
  Write(kMagic);
  return status_;
}

}  // namespace tracerd::ship
