#include "trace/import/nsight_import.h"

#include <fmt/format.h>
#include <sqlite3.h>

#include <memory>
#include <set>

#include "base/text.h"
#include "trace/import/kineto_assembler.h"
#include "trace/import/nvtx_ops.h"
#include "trace/model/args_json.h"
#include "trace/model/code_roles.h"
#include "trace/model/library_range.h"

namespace tracerd::importer {
namespace {

using kineto::RawEvent;
using model::Key;

// Columns come and go between versions, so they are found by name, and any may be absent.
class Row {
 public:
  explicit Row(sqlite3_stmt* statement) : statement_(statement) {
    for (int i = 0; i < sqlite3_column_count(statement); ++i)
      columns_[sqlite3_column_name(statement, i)] = i;
  }

  std::optional<int64_t> Number(const char* name) const {
    const auto column = columns_.find(name);
    if (column == columns_.end() || sqlite3_column_type(statement_, column->second) == SQLITE_NULL)
      return std::nullopt;
    return sqlite3_column_int64(statement_, column->second);
  }
  int64_t operator[](const char* name) const { return Number(name).value_or(0); }
  std::string Text(const char* name) const {
    const auto column = columns_.find(name);
    const auto* text =
        column != columns_.end() ? sqlite3_column_text(statement_, column->second) : nullptr;
    if (text == nullptr) return "";
    return ToValidUtf8(
        std::string_view(reinterpret_cast<const char*>(text)).substr(0, RawEvent::kMaxNameBytes));
  }

 private:
  sqlite3_stmt* statement_;
  absl::flat_hash_map<std::string, int> columns_;
};

class Database {
 public:
  // As immutable, it needs no lock and no journal, which a read-only folder would refuse.
  absl::Status Open(const std::filesystem::path& path) {
    std::string uri = "file:";
    for (const char c : path.native()) uri += fmt::format("%{:02x}", static_cast<uint8_t>(c));
    sqlite3* opened = nullptr;
    const int result = sqlite3_open_v2((uri + "?immutable=1").c_str(), &opened,
                                       SQLITE_OPEN_READONLY | SQLITE_OPEN_URI, nullptr);
    database_.reset(opened);
    if (result != SQLITE_OK) return Error();
    sqlite3_db_config(opened, SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0, nullptr);
    // A view or a virtual table could compute for ever.
    return Run("SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0",
               [&](const Row& row) {
                 tables_.insert(row.Text("name"));
                 return absl::OkStatus();
               });
  }

  bool Has(const std::string& table) const { return tables_.contains(table); }

  // An export has only the tables that it has rows for.
  absl::Status ForEach(const std::string& table,
                       const std::function<absl::Status(const Row&)>& visit) {
    return Has(table) ? Run("SELECT * FROM " + table, visit) : absl::OkStatus();
  }
  absl::Status Note(const std::string& table, const std::function<void(const Row&)>& note) {
    return ForEach(table, [&](const Row& row) {
      note(row);
      return absl::OkStatus();
    });
  }

 private:
  absl::Status Run(const std::string& sql, const std::function<absl::Status(const Row&)>& visit) {
    sqlite3_stmt* prepared = nullptr;
    if (sqlite3_prepare_v2(database_.get(), sql.c_str(), -1, &prepared, nullptr) != SQLITE_OK)
      return Error();
    const std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> statement(prepared,
                                                                          sqlite3_finalize);
    const Row row(prepared);
    int result = 0;
    while ((result = sqlite3_step(prepared)) == SQLITE_ROW) RETURN_IF_ERROR(visit(row));
    return result == SQLITE_DONE ? absl::OkStatus() : Error();
  }

  absl::Status Error() const {
    return absl::DataLossError(
        fmt::format("{}. Copy or export it again", ToValidUtf8(sqlite3_errmsg(database_.get()))));
  }

  std::unique_ptr<sqlite3, int (*)(sqlite3*)> database_{nullptr, sqlite3_close};
  std::set<std::string> tables_;
};

// A global id packs a process and a thread, in 24 bits each.
std::string PidOf(int64_t global) { return std::to_string(global >> 24 & 0xffffff); }
std::string TidOf(int64_t global) { return std::to_string(global & 0xffffff); }

template <size_t kSize>
const char* Named(const std::array<const char*, kSize>& names, int64_t index) {
  return index >= 0 && index < int64_t{kSize} ? names[index] : "Unknown";
}

// The export numbers these as CUPTI does, but for the kinds of memory. The names are Kineto's.
constexpr std::array kCopies = {"Unknown", "HtoD", "DtoH", "HtoA", "AtoH", "AtoA", "AtoD",
                                "DtoA",    "DtoD", "HtoH", "PtoP", "HtoD", "DtoH", "DtoD"};
constexpr std::array kMemories = {"Pageable", "Pinned",        "Device",        "Array",
                                  "Managed",  "Device Static", "Managed Static"};
constexpr std::array kWaits = {"Unknown Sync", "Event Sync", "Stream Wait Event", "Stream Sync",
                               "Context Sync"};

enum NvtxType : uint8_t {
  kMark = 34,
  kPushPop = 59,
  kStartEnd = 60,
  kWrittenPushPop = 70,
  kWrittenStartEnd = 71,
  kDomainCreate = 75,
};

class NsightReader {
 public:
  absl::Status Run(const std::filesystem::path& path, store::TraceWriter& writer) {
    RETURN_IF_ERROR(database_.Open(path));
    if (!database_.Has("StringIds")) {
      return absl::UnimplementedError(
          "it is an SQLite database, but not the export of Nsight Systems. Open it with sqlite3, "
          "or name the trace");
    }
    RETURN_IF_ERROR(ReadFacts());
    using Describe = bool (NsightReader::*)(const Row&, RawEvent&);
    for (const auto& [table, describe] : std::initializer_list<std::pair<const char*, Describe>>{
             {"CUPTI_ACTIVITY_KIND_RUNTIME", &NsightReader::DescribeCall},
             {"CUPTI_ACTIVITY_KIND_KERNEL", &NsightReader::DescribeKernel},
             {"CUPTI_ACTIVITY_KIND_MEMCPY", &NsightReader::DescribeCopy},
             {"CUPTI_ACTIVITY_KIND_MEMSET", &NsightReader::DescribeMemset},
             {"CUPTI_ACTIVITY_KIND_GRAPH_TRACE", &NsightReader::DescribeGraph},
             {"CUPTI_ACTIVITY_KIND_SYNCHRONIZATION", &NsightReader::DescribeWait},
             {"CUPTI_ACTIVITY_KIND_OVERHEAD", &NsightReader::DescribeOverhead},
             {"NVTX_EVENTS", &NsightReader::DescribeNvtx}}) {
      RETURN_IF_ERROR(database_.ForEach(table, [this, describe = describe](const Row& row) {
        constexpr int64_t kLatest = model::kMaxTime / 4;
        RawEvent event;
        event.phase = 'X';
        const int64_t start = std::clamp(row["start"], -kLatest, kLatest);
        event.time = start;
        event.duration = std::clamp(row.Number("end").value_or(start), start, kLatest) - start;
        event.correlation = row["correlationId"];
        return (this->*describe)(row, event) ? assembler_.Add(event, order_++) : absl::OkStatus();
      }));
    }
    if (order_ == 0) {
      return absl::InvalidArgumentError(
          "it holds no CUDA or NVTX events. Record with `nsys profile --trace cuda,nvtx`");
    }
    return assembler_.Finish(std::move(facts_), writer);
  }

 private:
  // Of the job's environment, which an export may hold, only the host's name is read.
  absl::Status ReadFacts() {
    RETURN_IF_ERROR(database_.Note(
        "StringIds", [&](const Row& row) { strings_[row["id"]] = row.Text("value"); }));
    RETURN_IF_ERROR(database_.Note("TARGET_INFO_SESSION_START_TIME", [&](const Row& row) {
      facts_.base_time = std::clamp<int64_t>(row["utcEpochNs"], 0, model::kMaxTime / 2);
    }));
    RETURN_IF_ERROR(database_.Note("TARGET_INFO_SYSTEM_ENV", [&](const Row& row) {
      if (row.Text("name") == "Hostname") facts_.info.host = row.Text("value");
    }));
    RETURN_IF_ERROR(database_.Note("TARGET_INFO_GPU", [&](const Row& row) {
      if (facts_.gpu_model.empty()) facts_.gpu_model = row.Text("name");
    }));
    RETURN_IF_ERROR(database_.Note("ThreadNames", [&](const Row& row) {
      facts_.thread_names[{PidOf(row["globalTid"]), TidOf(row["globalTid"])}] =
          strings_[row["nameId"]];
    }));
    return database_.Note("NVTX_EVENTS", [&](const Row& row) {
      if (row["eventType"] == kDomainCreate) domains_[DomainOf(row)] = TextOf(row);
    });
  }

  static std::pair<std::string, int64_t> DomainOf(const Row& row) {
    return {PidOf(row["globalTid"]), row["domainId"]};
  }

  std::string TextOf(const Row& row) {
    const std::string text = row.Text("text");
    return text.empty() && row.Number("textId") ? strings_[row["textId"]] : text;
  }

  static void OnThread(const Row& row, const char* category, RawEvent& event) {
    event.category = category;
    event.pid = PidOf(row["globalTid"]);
    event.tid = TidOf(row["globalTid"]);
  }

  static void OnStream(const Row& row, const char* category, RawEvent& event) {
    event.category = category;
    event.owner = PidOf(row["globalPid"]);
    event.pid = std::to_string(row["deviceId"]);
    // A wait for a whole context has the highest id.
    const int64_t stream = row["streamId"] == UINT32_MAX ? -1 : row["streamId"];
    event.tid = std::to_string(stream);
    event.args.Add(Key::kDevice, row["deviceId"]).Add(Key::kContext, row["contextId"]);
    event.args.Add(Key::kStream, stream);
    if (const std::optional<int64_t> bytes = row.Number("bytes"))
      event.args.Add(Key::kBytes, *bytes);
  }

  bool DescribeCall(const Row& row, RawEvent& event) {
    OnThread(row, row["eventClass"] == 1 ? "cuda_driver" : "cuda_runtime", event);
    event.name = strings_[row["nameId"]];
    // CUPTI adds the version of CUDA that introduced the call, as in cudaMalloc_v3020.
    const size_t version = event.name.rfind("_v");
    if (version != std::string::npos && event.name.size() - version >= sizeof("_v3020") - 1 &&
        event.name.find_first_not_of("0123456789", version + 2) == std::string::npos) {
      event.name.resize(version);
    }
    return true;
  }

  bool DescribeKernel(const Row& row, RawEvent& event) {
    OnStream(row, "kernel", event);
    event.name = strings_[row.Number("demangledName").value_or(row["shortName"])];
    event.args.Add(Key::kRegisters, row["registersPerThread"]);
    event.args.Add(Key::kSharedMemory, static_cast<uint64_t>(row["staticSharedMemory"]) +
                                           static_cast<uint64_t>(row["dynamicSharedMemory"]));
    event.args.Begin(Key::kGrid).PutList([&] {
      event.args.Put(row["gridX"]).Put(row["gridY"]).Put(row["gridZ"]);
    });
    event.args.Begin(Key::kBlock).PutList([&] {
      event.args.Put(row["blockX"]).Put(row["blockY"]).Put(row["blockZ"]);
    });
    return true;
  }

  bool DescribeCopy(const Row& row, RawEvent& event) {
    OnStream(row, "gpu_memcpy", event);
    event.name = fmt::format("Memcpy {} ({} -> {})", Named(kCopies, row["copyKind"]),
                             Named(kMemories, row.Number("srcKind").value_or(-1)),
                             Named(kMemories, row.Number("dstKind").value_or(-1)));
    return true;
  }

  bool DescribeMemset(const Row& row, RawEvent& event) {
    OnStream(row, "gpu_memset", event);
    event.name = fmt::format("Memset ({})", Named(kMemories, row.Number("memKind").value_or(-1)));
    return true;
  }

  // By default nsys records a graph's replay as a whole, without its kernels.
  bool DescribeGraph(const Row& row, RawEvent& event) {
    OnStream(row, "kernel", event);
    event.name = fmt::format("CUDA graph {}", row["graphId"]);
    return true;
  }

  bool DescribeWait(const Row& row, RawEvent& event) {
    OnStream(row, "cuda_sync", event);
    event.name = Named(kWaits, row["syncType"]);
    event.args.Add(Key::kWaitKind, event.name);
    return true;
  }

  bool DescribeOverhead(const Row& row, RawEvent& event) {
    OnThread(row, "overhead", event);
    event.owner = event.pid;
    event.name = strings_[row["nameId"]];
    return true;
  }

  bool DescribeNvtx(const Row& row, RawEvent& event) {
    const int64_t type = row["eventType"];
    const std::string text = TextOf(row);
    OnThread(row, "instant", event);
    event.name = text;
    if (type == kMark) {
      event.phase = 'i';
      return true;
    }
    const bool is_async = type == kStartEnd || type == kWrittenStartEnd;
    if (!is_async && type != kPushPop && type != kWrittenPushPop) return false;
    if (!row.Number("end")) {
      event.flags |= model::Event::kUnfinished;
      event.duration = std::max<int64_t>(assembler_.end() - event.time.value_or(0), 0);
    }
    if (is_async) event.flags |= model::Event::kAsync;
    // A trimmed export may have lost its domains' names.
    const auto domain = domains_.find(DomainOf(row));
    const bool is_librarys = domain != domains_.end()
                                 ? model::IsLibraryRange(domain->second + ": " + text)
                                 : row["domainId"] != 0 && model::Matches(text, "nccl*");
    if (is_librarys) {
      event.category = model::kLibraryCategory;
      event.owner = event.pid;
    } else {
      DescribeRange(text, event);
    }
    return true;
  }

  Database database_;
  kineto::Assembler assembler_;
  kineto::FileFacts facts_;
  absl::flat_hash_map<int64_t, std::string> strings_;
  std::map<std::pair<std::string, int64_t>, std::string> domains_;  // by process and id
  uint64_t order_ = 0;
};

}  // namespace

absl::Status ImportNsight(const std::filesystem::path& database, store::TraceWriter& writer,
                          const std::string& name) {
  absl::Status status = NsightReader().Run(database, writer);
  if (status.ok()) return status;
  return {status.code(), fmt::format("cannot read {}: {}.", name, MessageOf(status))};
}

}  // namespace tracerd::importer
