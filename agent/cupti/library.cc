#include "agent/cupti/library.h"

#include <cupti_version.h>
#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <string_view>

#include "agent/core/find_symbol.h"

namespace tracerd::agent::cupti {
namespace {

constexpr uint32_t kOldestVersion = 18;  // CUDA 12.1
constexpr int kOldestMajor = 12;
constexpr int kNewestMajor = 13;

std::atomic<const std::string*> package_roots;  // never freed, as our thread outlives exit()

// The path of a library that the job has loaded, whose file is `stem` and then a dot or a dash.
std::string FindLoaded(std::string_view stem) {
  struct Search {
    std::string_view stem;
    std::string path;
  } search{stem, {}};
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t /*size*/, void* data) {
        auto& [wanted, path] = *static_cast<Search*>(data);
        const std::string_view name = info->dlpi_name;
        const std::string_view file = name.substr(name.rfind('/') + 1);
        if (!file.starts_with(wanted) || file.find_first_of(".-") != wanted.size()) return 0;
        path = name;
        return 1;
      },
      &search);
  return search.path;
}

// The job's own runtime and packages come first, since torch would later take a copy that is
// already loaded for its own.
std::vector<std::string> ListFolders(int major, const std::string& runtime) {
  std::vector<std::string> folders;
  if (const size_t slash = runtime.rfind('/'); slash != std::string::npos) {
    for (const char* way : {"/", "/../../cuda_cupti/lib/", "/../extras/CUPTI/lib64/"})
      folders.push_back(runtime.substr(0, slash) + way);
  }
  const std::string* roots = package_roots;
  for (std::string_view rest = roots != nullptr ? *roots : std::string_view(); !rest.empty();) {
    const std::string root(rest.substr(0, rest.find(':')));
    rest.remove_prefix(std::min(root.size() + 1, rest.size()));
    folders.push_back(root + "/nvidia/cu" + std::to_string(major) + "/lib/");
    folders.push_back(root + "/nvidia/cuda_cupti/lib/");
  }
  folders.emplace_back();  // the library path
  if (const char* conda = std::getenv("CONDA_PREFIX"))
    folders.push_back(conda + std::string("/lib/"));
  const char* chosen = std::getenv("CUDA_HOME");
  const std::string home = chosen != nullptr ? chosen : "/usr/local/cuda";
  folders.insert(folders.end(), {home + "/lib64/", home + "/extras/CUPTI/lib64/"});
  return folders;
}

}  // namespace

void SetPackageRoots(std::string_view roots) { package_roots = new std::string(roots); }

std::vector<std::string> ListCopies(int driver_major) {
  if (std::string loaded = FindLoaded("libcupti"); !loaded.empty()) return {std::move(loaded)};
  const std::string runtime = FindLoaded("libcudart");
  std::vector<int> majors;
  for (int major = kNewestMajor; major >= kOldestMajor; --major) {
    if (driver_major != 0 && major > std::max(driver_major, kOldestMajor)) continue;
    const bool is_the_jobs = runtime.find(".so." + std::to_string(major)) != std::string::npos;
    majors.insert(is_the_jobs ? majors.begin() : majors.end(), major);
  }
  std::vector<std::string> copies;
  for (const int major : majors) {
    for (const std::string& folder : ListFolders(major, runtime))
      copies.push_back(folder + "libcupti.so." + std::to_string(major));
  }
  return copies;
}

std::string LoadNextCopy(std::vector<std::string>& copies, Library& library) {
  void* so = nullptr;
  for (; so == nullptr && !copies.empty(); copies.erase(copies.begin()))
    so = dlopen(copies.front().c_str(), RTLD_NOW | RTLD_LOCAL);
  if (so == nullptr) {
    return "no libcupti.so.13 or .12 that suits the driver was found; set CUDA_HOME, or add its "
           "folder to the job's LD_LIBRARY_PATH";
  }
  decltype(&cuptiGetVersion) get_version = nullptr;
  const bool complete =
      FindSymbol(so, "cuptiGetVersion", get_version) &&
      FindSymbol(so, "cuptiGetResultString", library.result_string) &&
      FindSymbol(so, "cuptiGetCallbackName", library.callback_name) &&
      FindSymbol(so, "cuptiSubscribe", library.subscribe) &&
      FindSymbol(so, "cuptiUnsubscribe", library.unsubscribe) &&
      FindSymbol(so, "cuptiEnableCallback", library.enable_callback) &&
      FindSymbol(so, "cuptiEnableDomain", library.enable_domain) &&
      FindSymbol(so, "cuptiFinalize", library.finalize) &&
      FindSymbol(so, "cuptiGetGraphNodeId", library.graph_node_id) &&
      FindSymbol(so, "cuptiSetThreadIdType", library.set_thread_id_type) &&
      FindSymbol(so, "cuptiActivityRegisterTimestampCallback", library.register_clock) &&
      FindSymbol(so, "cuptiActivityRegisterCallbacks", library.register_buffers) &&
      FindSymbol(so, "cuptiActivityEnable", library.enable) &&
      FindSymbol(so, "cuptiActivityDisable", library.disable) &&
      FindSymbol(so, "cuptiActivityFlushAll", library.flush) &&
      FindSymbol(so, "cuptiActivityGetNextRecord", library.next_record) &&
      FindSymbol(so, "cuptiActivityGetNumDroppedRecords", library.dropped_records);
  if (!complete || get_version(&library.version) != CUPTI_SUCCESS ||
      library.version < kOldestVersion) {
    return "the job's libcupti is too old; tracerd needs the one from CUDA 12.1 or later";
  }
  FindSymbol(so, "cuptiActivityEnableCudaEventDeviceTimestamps", library.enable_event_times);
  FindSymbol(so, "cuptiActivityEnableAllSyncRecords", library.enable_fruitless_polls);
  FindSymbol(so, "cuptiActivityEnableRuntimeApi", library.enable_runtime_call);
  FindSymbol(so, "cuptiActivityEnableDriverApi", library.enable_driver_call);
  return {};
}

}  // namespace tracerd::agent::cupti
