"""Fails unless a wheel asks no more of a system than a platform tag allows.

usage: audit_wheel.py WHEEL PLATFORM_TAG

This is auditwheel's analysis and policy. Its own command also counts the symbol versions that the
wheel's libraries ask of each other, and so takes the bundled libstdc++ for a need of a new system.
"""

import sys
import zipfile
from pathlib import Path

from auditwheel.wheel_abi import analyze_wheel_abi

JOBS_OWN = frozenset({"libtorch_cpu.so", "libc10*.so"})


def main(wheel: Path, tag: str) -> None:
    found = analyze_wheel_abi(
        None, None, wheel, JOBS_OWN, disable_isa_ext_check=False, allow_graft=False
    )
    wanted = found.policies.get_policy_by_name(tag)
    if missing := found.external_refs[tag].libs:
        sys.exit(f"not bundled: {', '.join(missing)}. Add them to deploy/packaging/toolchain.txt.")
    if min(found.blacklist_policy, found.machine_policy) < wanted:
        sys.exit(f"{wheel} uses symbols or instructions that {tag} forbids. See `auditwheel show`.")

    with zipfile.ZipFile(wheel) as archive:
        bundled = {Path(name).name for name in archive.namelist() if "/bundled/" in name}
    too_new = sorted(
        f"{version} of {library}"
        for library, versions in found.versioned_symbols.items()
        for version in versions
        if library not in bundled
        and found.policies.versioned_symbols_policy({library: {version}}) < wanted
    )
    if too_new:
        sys.exit(f"too new for {tag}: {', '.join(too_new)}. Pin older packages in toolchain.txt.")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
