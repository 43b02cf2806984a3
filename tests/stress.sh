# The long tests. `./dev test --stress [ARGS]` sources this.
#
#   --quick      the C++ tests under ASan/UBSan and TSan, and a short seeded run of each fuzzer
#   PART...      any of sanitize, timed, faults, limits, cpython, attach, random, fuzz and soak; without one, all of them
#
# docs/internals/reliability.md describes them, and the variables that set their seed and length.

fuzzers=(dump handshake import ring sampler store)
export TRACERD_SEED=${TRACERD_SEED:-1}

build_with_clang() {
  install_debian_packages clang-22 libclang-rt-22-dev llvm-22
  build "$1" >&2
}

# run_fuzzer NAME PRESET CORPUS FLAG...
run_fuzzer() {
  local fuzzer=build/$2/tests/$1_fuzzer corpus=$3/$1 log=build/$2/$1.log scratch
  mkdir -p "$corpus"
  scratch=$(mktemp -d)
  TMPDIR=$scratch TRACERD_SEED_INTO=$corpus "$fuzzer" "$corpus" \
    -seed="$TRACERD_SEED" -max_len=8192 -timeout=60 -rss_limit_mb=2048 \
    -artifact_prefix="build/$2/$1-" "${@:4}" >"$log" 2>&1 || {
    tail -n 80 "$log" >&2
    die "the $1 fuzzer has a finding. To repeat it, pass the file named above to $fuzzer."
  }
  rm -rf "$scratch"
  say "$1 fuzzer: $(tail -n 1 "$log")"
}

# fuzz PRESET CORPUS FLAG... runs every fuzzer, one on each core.
fuzz() {
  local cores first name pid pids status=0
  cores=$(nproc)
  for ((first = 0; first < ${#fuzzers[@]}; first += cores)); do
    pids=()
    for name in "${fuzzers[@]:first:cores}"; do
      run_fuzzer "$name" "$@" &
      pids+=($!)
    done
    for pid in "${pids[@]}"; do wait "$pid" || status=1; done
  done
  return "$status"
}

stress_sanitize() {
  build_with_clang quick-asan
  ctest --preset quick-asan --parallel "$(nproc)"
  rm -rf build/quick-asan/corpus
  fuzz quick-asan build/quick-asan/corpus -runs=500
  build_with_clang quick-tsan
  TSAN_OPTIONS=halt_on_error=1 build/quick-tsan/tests/threads_test --gtest_brief
}

# One at a time, as they compare the times of real jobs. They need a machine that is otherwise idle.
stress_timed() { TRACERD_STRESS='' pytest -m timed; }

stress_faults() {
  pytest tests/e2e/{daemon/test_faults,stress/test_{job,daemon}_stress,test_compatibility}.py
}

# test_limits.py sets its own caps. The other limits have their tests beside their features.
stress_limits() {
  pytest tests/e2e/stress/test_limits.py
  local capped=(prlimit --data=$((2 << 30)) --cpu=120)
  "${capped[@]}" "$release/tests/agent_test" --gtest_brief --gtest_filter='LiveBlocks*'
  "${capped[@]}" "$release/tests/daemon_test" --gtest_brief --gtest_filter='RecordDecoder*'
  "${capped[@]}" "$release/tests/trace_test" --gtest_brief --gtest_filter='StoreTest*'
  "${capped[@]}" "$release/tests/base_test" --gtest_brief --gtest_filter='Demangle*'
  "${capped[@]}" pytest \
    tests/e2e/agent/test_c_api.py::test_names_past_the_limit_become_a_placeholder_and_are_reported \
    tests/e2e/daemon/test_captures.py::test_the_size_limit_ends_the_capture_and_the_job_goes_on \
    tests/e2e/daemon/test_faults.py::test_a_capture_is_refused_below_the_floor_of_free_disk \
    tests/e2e/daemon/test_flight_recorder.py::test_old_events_are_overwritten_and_counted_but_names_and_open_spans_stay \
    tests/e2e/agent/test_gpu.py::test_when_buffers_run_out_every_record_is_stored_or_counted \
    tests/e2e/trace/test_import.py::test_a_bomb_is_refused_in_little_memory \
    tests/e2e/trace/test_import.py::test_half_a_surrogate_pair_and_a_very_long_name_are_mended \
    tests/e2e/trace/test_import.py::test_what_cannot_be_read_is_refused_with_the_place_or_the_cause
}

stress_cpython() { pytest tests/e2e/stress/test_cpython.py; }

stress_attach() { pytest --capture=no tests/e2e/stress/test_attach_stress.py; }

stress_random() { pytest --capture=no tests/e2e/stress/test_random_faults.py; }

stress_fuzz() {
  build_with_clang fuzz
  fuzz fuzz build/fuzz/corpus -max_total_time="${TRACERD_FUZZ_S:-600}"
}

stress_soak() { pytest --capture=no tests/e2e/stress/test_soak.py; }

parts=("$@")
[[ ${1:-} != --quick ]] || parts=(sanitize)
(($#)) || parts=(sanitize timed faults limits cpython attach random fuzz soak)
for part in "${parts[@]}"; do
  declare -F "stress_$part" >/dev/null || die "there is no part \"$part\". Choose from --quick, sanitize, timed, faults, limits, cpython, attach, random, fuzz and soak."
done
if [[ ${parts[*]} != sanitize ]]; then
  build
  install_for_tests "${usual_tiers[@]}"
fi
for part in "${parts[@]}"; do
  say "stress: $part"
  TRACERD_STRESS=1 "stress_$part"
done
