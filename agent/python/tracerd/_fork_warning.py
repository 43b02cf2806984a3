"""From Python 3.12, fork warns if there is a second thread. The agent's threads must not count.

The job may reset the warning filters at any time, so each fork gets a filter of its own, which
takes itself out. Whether Python warns before or after the parent's fork handlers varies by release.
"""

from __future__ import annotations

import _warnings
import os
import sys

from tracerd import _agent, _hooks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_FEATURE = _hooks.Feature("spans", "hiding its threads from fork's warning")
_WORDS = "is multi-threaded, use of fork"


class _Message:
    """Takes the place of a filter's regular expression."""

    pattern = f".*{_WORDS}"

    def match(self, text: object) -> bool:
        # Python stops reading the list at a match, and only then is it safe to change.
        return bool(_take_if_ours(text))

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (_WORDS,)  # Some libraries send the filters to their workers.


_FILTER = ("ignore", _Message(), DeprecationWarning, None, 0)


def _filters() -> list[Any]:
    warnings = sys.modules.get("warnings")
    if hasattr(warnings, "_get_filters"):  # From 3.14, a context may have its own.
        return warnings._get_filters()  # type: ignore[no-any-return,union-attr]
    return getattr(warnings, "filters", _warnings.filters)


def _remove_filter() -> None:
    if _FILTER in (filters := _filters()):
        filters.remove(_FILTER)


def _add_filter() -> None:
    _remove_filter()
    _filters().insert(0, _FILTER)


def _job_has_threads() -> bool:
    return bool(_agent.count_job_threads() > 1)


@_FEATURE.guard
def _take_if_ours(text: object) -> bool:
    if _WORDS not in str(text) or _job_has_threads():
        return False
    _remove_filter()
    return True


def _remove_filter_if_the_job_is_warned() -> None:
    if _job_has_threads() or _agent.count_own_threads() == 0:
        _remove_filter()


def hide_our_threads() -> None:
    os.register_at_fork(
        before=_FEATURE.guard(_add_filter),
        after_in_parent=_FEATURE.guard(_remove_filter_if_the_job_is_warned),
        after_in_child=_FEATURE.guard(_remove_filter),
    )
