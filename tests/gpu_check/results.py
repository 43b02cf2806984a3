"""The report and the archive. Both are whole after each check, so a killed run loses neither."""

import gzip
import io
import tarfile
from collections import Counter

# Under 16 MiB, with room for the headers.
ARCHIVE_BYTES = 15 << 20
LOG_BYTES = 128 << 10


class Results:
    def __init__(self, folder, machine, names):
        self.folder = folder
        self._lines = [machine]
        self._waiting = list(names)
        self._outcomes = {}
        self._packed_sizes = {}
        folder.mkdir(parents=True, exist_ok=True)
        print(machine, flush=True)
        self._save()

    def add(self, name, outcome, seconds, detail):
        self._waiting.remove(name)
        self._outcomes[name] = outcome
        self._lines.append(f"{outcome}  {seconds:4.0f} s  {name:<18}{detail}")
        print(self._lines[-1], flush=True)
        self._save()

    def totals(self):
        count = Counter(self._outcomes.values())
        return f"{count['pass']} passed, {count['FAIL']} failed, {count['skip']} skipped"

    def has_passed(self):
        outcomes = set(self._outcomes.values())
        return "pass" in outcomes and "FAIL" not in outcomes

    def _packed_size(self, path):
        if path not in self._packed_sizes:
            is_packed = path.suffix == ".trd"
            size = path.stat().st_size if is_packed else len(gzip.compress(path.read_bytes(), 1))
            self._packed_sizes[path] = size + 1024
        return self._packed_sizes[path]

    def _choose_traces(self, room):
        """Those of failed checks first, and then the smallest."""
        found = sorted(
            (outcome != "FAIL", self._packed_size(path), path)
            for name, outcome in self._outcomes.items()
            for pattern in ("*.trd", "*-peer.json")
            for path in (self.folder / name).rglob(pattern)
        )
        chosen, left_out = [], []
        for _, size, path in found:
            (chosen if size <= room else left_out).append(path.relative_to(self.folder))
            room -= size if size <= room else 0
        return chosen, left_out

    def _save(self):
        logs = [self.folder / name / "log.txt" for name in self._outcomes]
        texts = {
            str(log.relative_to(self.folder)): log.read_bytes()[-LOG_BYTES:]
            for log in logs
            if log.exists()
        }
        chosen, left_out = self._choose_traces(ARCHIVE_BYTES - sum(map(len, texts.values())))
        lines = [*self._lines, self.totals()]
        if self._waiting:
            lines.append(f"not run: {','.join(self._waiting)}")
        if left_out:
            lines.append(f"too large for the archive: {', '.join(map(str, left_out))}")
        texts["report.txt"] = "\n".join([*lines, ""]).encode()

        partial = self.folder / "partial"
        partial.write_bytes(texts["report.txt"])
        partial.replace(self.folder / "report.txt")
        with tarfile.open(partial, "w:gz", compresslevel=1) as archive:
            for name, text in texts.items():
                entry = tarfile.TarInfo(name)
                entry.size = len(text)
                archive.addfile(entry, io.BytesIO(text))
            for path in chosen:
                archive.add(self.folder / path, path)
        partial.replace(self.folder / "results.tar.gz")
