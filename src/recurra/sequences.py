"""The sequence behaviour that logs and results share."""

from collections.abc import Iterator, Sequence
from dataclasses import Field, replace
from typing import Any, ClassVar, Self, overload


class DataclassSequence[Item](Sequence[Item]):
    """The base of a dataclass that is a sequence of the items in one of its fields.

    An integer gives one item. A slice gives a copy of the same class, in which the fields named in
    `SEQUENCE_FIELDS` are sliced and all others are kept. Override `_get_item` to accept names too.
    """

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]

    SEQUENCE_FIELDS: ClassVar[tuple[str, ...]]
    """The field that holds the items, then any fields that have an entry for each item."""

    @overload
    def __getitem__(self, index: int | str) -> Item: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | str | slice) -> Item | Self:
        if isinstance(index, slice):
            return replace(self, **{name: getattr(self, name)[index] for name in self.SEQUENCE_FIELDS})
        return self._get_item(index)

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Item]:
        return iter(self._items)

    @property
    def _items(self) -> Sequence[Item]:
        items: Sequence[Item] = getattr(self, self.SEQUENCE_FIELDS[0])
        return items

    def _get_item(self, key: int | str) -> Item:
        if isinstance(key, str):
            raise TypeError(f"index is {key!r}; {type(self).__name__} takes an integer or a slice")
        return self._items[key]
