"""Lets a hook take the place of one of the job's objects."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class StandIn:
    """Has its subject's attributes and class, but for ``own``. It pickles as its subject."""

    _subject: Any

    def __init__(self, subject: object, **own: object) -> None:
        vars(self).update(own, _subject=subject)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_subject"), name)

    def __setattr__(self, name: str, value: object) -> None:
        if name in vars(self):
            vars(self)[name] = value  # It may wrap ours, which calls the subject's.
        else:
            setattr(self._subject, name, value)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._subject)

    def __reduce_ex__(self, protocol: object) -> Any:
        # Built-ins alone give the subject back, so the pickle loads where tracerd is not installed.
        return next, (iter([self._subject]),)
