#include "trace/edit/redactor.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "trace/model/args_json.h"
#include "trace/model/kineto_names.h"

namespace tracerd::edit {
namespace {

constexpr size_t kNone = std::string_view::npos;

// The only top-level keys that stay: users add their own, which can hold anything.
constexpr std::array<std::string_view, 13> kHarmlessKeys = {model::kineto::kBaseTimeKey,
                                                            "cuda_driver_version",
                                                            "cuda_runtime_version",
                                                            "cupti_version",
                                                            "deviceProperties",
                                                            "displayTimeUnit",
                                                            "distributedInfo",
                                                            "profile_memory",
                                                            "record_shapes",
                                                            "schemaVersion",
                                                            "with_flops",
                                                            "with_modules",
                                                            "with_stack"};
constexpr std::array<std::string_view, 4> kHostKeys = {"host", "hostname", "host_name",
                                                       "host name"};
constexpr std::array<std::string_view, 10> kOtherPrivateKeys = {
    "user",    "username", "user_name",    "argv", "cmd",
    "cmdline", "command",  "command_line", "cwd",  "env"};

template <size_t kSize>
bool IsAmong(std::string_view key, const std::array<std::string_view, kSize>& keys) {
  return std::find(keys.begin(), keys.end(), key) != keys.end();
}

bool IsPrivateKey(std::string_view key) {
  const std::string lower = absl::AsciiStrToLower(std::string(key));
  return IsAmong(lower, kHostKeys) || IsAmong(lower, kOtherPrivateKeys);
}

// Where the path in `piece` starts. "train/forward" and "GB/s" are not paths, and "src/net.py" is.
size_t StartOfPath(std::string_view piece) {
  if (piece.find('/') == kNone && piece.find('\\') == kNone) return kNone;
  const size_t last_script = piece.rfind(".py");
  size_t word = 0;
  size_t marked = 0;
  for (size_t slash = 0; slash + 1 < piece.size(); ++slash) {
    const char c = piece[slash];
    if (absl::ascii_isalnum(c)) continue;
    if (absl::StrContains(" \t(<[=,", c)) word = marked = slash + 1;
    // These characters can lead to a path, but can also be in a directory's name.
    if (absl::StrContains("'`#@|{>*+&", c)) marked = slash + 1;
    if ((c != '/' && c != '\\') || piece[slash + 1] == ' ') continue;
    const auto is_rooted = [&](size_t start) {
      const std::string_view head = piece.substr(start, slash - start);
      return head.empty() ? piece[slash] == '/'
                          : head[0] == '~' || head[0] == '.' || head.ends_with(':');
    };
    if (is_rooted(word)) return word;
    if (is_rooted(marked)) return marked;
    if (last_script != kNone && last_script > slash) return word;
  }
  return kNone;
}

// Directories may have spaces and brackets, so all up to the last slash goes.
void AppendWithoutDirectories(std::string_view piece, std::string& out) {
  const size_t start = StartOfPath(piece);
  out += piece.substr(0, start);
  if (start == kNone) return;
  const std::string_view path = piece.substr(start);
  // What marks a frame as torch's or the standard library's stays, so `--by line` still works.
  constexpr std::string_view kPackages = "-packages/";
  const size_t packages = path.rfind(kPackages);
  const std::string_view inside =
      packages != kNone ? path.substr(packages + kPackages.size()) : path;
  if (inside.starts_with("torch/")) {
    out += inside;
    return;
  }
  if (inside.find("/lib/python3") != kNone) out += "/lib/python3/";
  out += path.substr(path.find_last_of("/\\") + 1);
}

// No path goes on past the end of a frame, a quotation or a line.
size_t LengthOfFirstPiece(std::string_view text) {
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == ';' || c == '"' || c == '\n' || text.substr(at).starts_with("): ")) return at + 1;
  }
  return text.size();
}

}  // namespace

void Redactor::FindUsers(std::string_view text) {
  for (const std::string_view home : {"/home/", "/Users/", "/users/"}) {
    for (size_t at = text.find(home); at != kNone; at = text.find(home, at + 1)) {
      const std::string_view rest = text.substr(at + home.size());
      const std::string_view name = rest.substr(0, rest.find_first_of("/\\\"' "));
      if (name.size() > 1) users_.Add(name);
    }
  }
}

void Redactor::FindUsersInAttributes(store::Trace& trace) {
  for (size_t index = 0; index < trace.blocks().size(); ++index) {
    if (trace.blocks()[index].ids.empty()) continue;  // it has no ops or spans
    for (const std::string& args : trace.ReadEvents(index).args) {
      for (const model::Member& member : model::Args(args)) {
        FindUsers(member.value.text());
      }
    }
  }
}

void Redactor::Study(store::Trace& trace) {
  const auto add_host = [&](const std::string& name) {
    for (const std::string& form : {name, name.substr(0, name.find('.'))}) {
      // The first part of an address is only a number.
      if (form.size() > 1 && form.find_first_not_of("0123456789") != kNone) hosts_.Add(form);
    }
  };
  add_host(trace.info().host);
  for (const auto& [key, json] : trace.info().imported_keys) {
    if (IsAmong(absl::AsciiStrToLower(key), kHostKeys))
      add_host(model::TextOrJson(model::ParsedJson(json).value()));
    FindUsers(json);
  }
  for (const model::Process& process : trace.processes()) {
    add_host(process.host);
    FindUsers(process.command);
  }
  for (const std::string& text : trace.strings()) FindUsers(text);
  FindUsersInAttributes(trace);
  // Traces do not record their user, but are most often redacted by that user.
  const char* own = std::getenv("USER");
  if (own != nullptr && std::strlen(own) > 1 && std::string_view(own) != "root") users_.Add(own);
}

std::string Redactor::Text(std::string_view text) const {
  std::string out;
  while (!text.empty()) {
    const size_t length = LengthOfFirstPiece(text);
    AppendWithoutDirectories(text.substr(0, length), out);
    text.remove_prefix(length);
  }
  return users_.Replace(hosts_.Replace(out, "host"), "user");
}

// NOLINTBEGIN(misc-no-recursion): kMaxArgsDepth bounds it
void Redactor::PutRedacted(model::Value value, model::ArgsBuilder& out) const {
  if (value.type() == model::Type::kText) {
    out.Put(Text(value.text()));
  } else if (value.type() == model::Type::kList) {
    out.PutList([&] {
      for (const model::Value& item : value.items()) PutRedacted(item, out);
    });
  } else if (value.type() == model::Type::kObject) {
    out.PutObject([&] { AddRedacted(value.members(), out); });
  } else {
    out.Put(value);
  }
}

void Redactor::AddRedacted(model::Args args, model::ArgsBuilder& out) const {
  for (const model::Member& member : args) {
    if (member.key != model::Key::kNamed) {
      PutRedacted(member.value, out.Begin(member.key));
    } else if (!IsPrivateKey(member.name)) {
      PutRedacted(member.value, out.Begin(Text(member.name)));
    }
  }
}
// NOLINTEND(misc-no-recursion)

void Redactor::Redact(model::TraceInfo& info) const {
  info.host.clear();
  info.end_reason = Text(info.end_reason);
  for (std::string& warning : info.warnings) {
    // A host that is missing has no process to learn its name from.
    warning = warning.starts_with(model::kMissingHostPrefix) ? "a host is missing" : Text(warning);
  }
  std::erase_if(info.imported_keys,
                [](const auto& member) { return !IsAmong(member.first, kHarmlessKeys); });
  for (auto& [key, json] : info.imported_keys) {
    model::ArgsBuilder redacted;
    PutRedacted(model::ParsedJson(json).value(), redacted);
    json = model::JsonOf(redacted.ValueAt(0));
  }
}

void Redactor::Redact(model::Process& process) const {
  process.command.clear();
  process.job.clear();
  process.host.clear();
  process.pod.clear();
  for (auto& [source, note] : process.notes) note = Text(note);
  for (auto& [tid, name] : process.thread_names) name = Text(name);
  for (const auto& [name, declaration] : std::exchange(process.declared, {}))
    process.declared[Text(name)] = {declaration.role, Text(declaration.unit)};
  for (auto& [handle, origin] : process.debug_handles) {
    origin = {Text(origin.module), Text(origin.stack_trace)};
  }
}

}  // namespace tracerd::edit
