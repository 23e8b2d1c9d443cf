"""Gives each request a sequence that holds as much of its prompt as any cache does.

A conversation stays in its slot after its reply. It moves to RAM, and from there to the disk, only when
another needs the slot or its cells.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count

from localagent.engine.decoding.cache import Index, SavedStates, Snapshot
from localagent.engine.decoding.drafting import Drafter
from localagent.engine.decoding.sequence import TokenSequence, cells_of, checkpoint_bytes, reachable
from localagent.prompt.builder import Prompt, shared_length

# Below these, copying a state costs more than reading the tokens again.
_SHORTEST_SAVED = 32
_SHORTEST_PARKED = 256
_MOST_PARKED_BYTES = 1 << 30
_MOST_CHECKPOINT_BYTES = 2 << 30
# A session can come back from the disk, and most never come back at all.
_MOST_PARKED_SESSIONS = 4


@dataclass(frozen=True)
class Owner:
    """Whose tokens a cache holds."""

    session: str = ""
    """The name under which they are saved. Those of `serve` have none."""
    private: bool = False
    """They are a session's, though they bear no name and are never saved."""
    background: bool = False
    returning: bool = False
    """They are likely to be wanted again, which makes a copy worth a pause in other replies."""
    aside: bool = False
    """They are the fixed examples of a question beside a session."""

    @property
    def passing(self) -> bool:
        """Whether the conversation that it displaces goes on right after it."""
        return self.background or self.aside


@dataclass(eq=False)
class Slot:
    sequence: TokenSequence
    drafter: Drafter
    owner: Owner = field(default_factory=Owner)
    busy: bool = False
    unsaved: bool = False
    turn_start: int = 0
    released: int = 0
    """Higher for a slot that was in use later."""

    def gain(self, tokens: list[int]) -> int:
        """How many of `tokens` it can supply."""
        return self.sequence.reachable(shared_length(self.sequence.tokens, tokens))

    def clear(self) -> None:
        self.sequence.clear()
        self.owner, self.unsaved = Owner(), False


@dataclass(eq=False)
class _Parked:
    """A conversation that waits in RAM."""

    snapshot: Snapshot
    owner: Owner
    unsaved: bool
    on_hold: bool = False


class Slots:
    def __init__(self, slots: list[Slot], saved: SavedStates | None) -> None:
        self._slots, self._saved = slots, saved
        self._cache = slots[0].sequence.context
        self._parked: list[_Parked] = []
        self._new_prefixes: dict[str, Snapshot] = {}
        self._clock = count(1)

    def __iter__(self) -> Iterator[Slot]:
        return iter(self._slots)

    def __len__(self) -> int:
        return len(self._slots)

    def has_room(self, cells: int) -> bool:
        sequences, most = [slot.sequence for slot in self._slots], self._cache.size - cells
        return sum(len(sequence.tokens) for sequence in sequences) <= most or cells_of(sequences) <= most

    def reserved(self) -> Slot | None:
        """The latest session, or else conversation. A bulk job moves it only if it could not run at all."""
        held = [s for s in self._slots if not (s.busy or s.owner.passing) and s.sequence.tokens]
        return max(held, key=lambda s: (bool(s.owner.session or s.owner.private), s.released), default=None)

    def available(self, *, background: bool) -> list[Slot]:
        idle = [slot for slot in self._slots if not slot.busy]
        reserved = self.reserved() if background and len(idle) < len(self._slots) else None
        return [slot for slot in idle if slot is not reserved]

    def take(self, prompt: Prompt, owner: Owner, make_room: Callable[[int], bool]) -> Slot:
        """An available slot with the longest usable cache. `make_room` frees cells, if it can."""
        wanted = prompt.tokens[:-1]  # The last token must be read, for its logits.
        slot, goes_on = self._choose(prompt, owner)
        source = self._best_source(slot, prompt, owner)
        # What goes on from here outdates its parked copy.
        if owner.session:
            self._parked = [parked for parked in self._parked if parked.owner.session != owner.session]
        elif isinstance(source, Snapshot) and _outdated(source.tokens, prompt, owner):
            self._parked = [p for p in self._parked if p.owner.session or p.snapshot is not source]
        if not goes_on:
            self._keep(slot, prompt, owner)
        alone, sequence = not any(other.busy for other in self._slots), slot.sequence
        slot.owner, slot.busy, slot.unsaved, slot.turn_start = owner, True, True, prompt.turn_start
        try:
            if isinstance(source, Slot):
                sequence.share(source.sequence, source.gain(wanted))
            elif source:
                sequence.clear()
                if make_room(len(source.tokens)):
                    sequence.restore(source)
            sequence.rewind(shared_length(sequence.tokens, wanted))
            while alone and not self._cache.skips_other_cells and self.evict(owner):
                pass
        except BaseException:
            slot.clear()
            slot.busy = False
            raise
        return slot

    def release(self, slot: Slot) -> None:
        for other in self._slots:  # Two requests of one session may have run at once.
            if not other.busy and other.owner.session == slot.owner.session != "":
                other.clear()
        slot.busy, slot.released = False, next(self._clock)

    def evict(self, taker: Owner, *, only_bulk: bool = False) -> bool:
        """Free the cells of the idle slot that matters least. False where there is none."""
        held = [s for s in self.available(background=taker.background) if s.sequence.tokens]
        held = [slot for slot in held if slot.owner.background or not only_bulk]
        if not held and taker.background and sum(slot.busy for slot in self._slots) == 1:
            held = list(filter(None, [self.reserved()]))
        if slot := min(held, key=_least_missed, default=None):
            self._keep(slot, None, taker)
            slot.clear()
        return bool(slot)

    def checkpoint(self, slot: Slot, *, anchor: bool) -> None:
        """Idle conversations may hold half of the checkpoints' bytes, and move out beyond that."""

        def crowded() -> bool:
            idle = (other.sequence for other in self._slots if not other.busy)
            return checkpoint_bytes(idle) > _MOST_CHECKPOINT_BYTES // 2

        while not slot.owner.passing and crowded() and self.evict(slot.owner):
            pass
        others = checkpoint_bytes(other.sequence for other in self._slots if other is not slot)
        slot.sequence.checkpoint(anchor=anchor, most_bytes=_MOST_CHECKPOINT_BYTES - others)

    def lacks_prefix(self, prompt: Prompt) -> bool:
        """Whether the prompt's fixed prefix is worth saving, and is not saved yet."""
        if not self._saved or prompt.fixed < _SHORTEST_SAVED:
            return False
        name = self._prefix_name(self._saved, prompt)
        return name not in self._new_prefixes and not self._saved.has(name)

    def keep_prefix(self, slot: Slot, prompt: Prompt) -> None:
        """Call when the slot holds the fixed prefix, and nothing more."""
        if self._saved and self.lacks_prefix(prompt):
            self._new_prefixes[self._prefix_name(self._saved, prompt)] = slot.sequence.snapshot()

    def save_prefixes(self) -> None:
        """Call once a reply is out, since sealing takes a core from the model."""
        while self._saved and self._new_prefixes:
            self._saved.save(*self._new_prefixes.popitem())

    def save_sessions(self) -> None:
        for parked in self._parked:
            self._save(parked)
        for slot in self._slots if self._saved and self._saved.place.limit else ():
            if slot.owner.session and slot.unsaved and slot.sequence.tokens:
                self._save(_Parked(slot.sequence.snapshot(), slot.owner, unsaved=True))
                slot.unsaved = False

    def forget(self, session: str) -> None:
        """Make sure that nothing of `session`, which must be idle, is held here or on its way to the disk."""
        self._parked = [parked for parked in self._parked if parked.owner.session != session]
        for slot in self._slots:
            if slot.owner.session == session and not slot.busy:
                slot.clear()
        if projector := self._slots[0].sequence.projector:
            projector.forget()
        if self._saved:
            self._saved.flush()

    def drop_parked_bulk(self) -> None:
        self._parked = [parked for parked in self._parked if not parked.owner.background]

    def _choose(self, prompt: Prompt, owner: Owner) -> tuple[Slot, bool]:
        """The slot for a prompt, and whether the prompt goes on from the conversation in it."""
        slots = self.available(background=owner.background)
        if own := next((slot for slot in slots if slot.owner.session == owner.session != ""), None):
            return own, True
        nameless = [s for s in slots if not s.owner.session and s.owner.background == owner.background]
        shared = {slot: shared_length(slot.sequence.tokens, prompt.tokens[:-1]) for slot in nameless}
        for slot in sorted(nameless, key=shared.__getitem__, reverse=True):
            kept, lost = shared[slot], len(slot.sequence.tokens) - shared[slot]
            # A prompt that differs only past the last one's end has rewritten the same conversation's reply.
            if kept and (kept >= slot.turn_start or not lost or lost < kept - prompt.fixed):
                return slot, True
        return min(slots, key=_least_missed), False

    def _best_source(self, slot: Slot, prompt: Prompt, owner: Owner) -> Slot | Snapshot | None:
        """What has more of the prompt than the slot itself."""
        wanted, forgets = prompt.tokens[:-1], slot.sequence.forgets
        best, choice = slot.gain(wanted), None
        source: Slot | Snapshot | None = None
        for other in self._slots:
            if other is not slot and (kept := other.gain(wanted)) > best:
                best, source = kept, other

        def gain(tokens: list[int], checkpoints: list[int]) -> int:
            kept = reachable(shared_length(tokens, wanted), len(tokens), checkpoints, forgets)
            # All of a snapshot is copied, however little of it serves.
            return kept if kept - best >= _SHORTEST_SAVED or 2 * kept >= len(tokens) else 0

        def improves(index: Index) -> bool:
            fits = len(index.tokens) <= self._cache.size
            return fits and gain(index.tokens, [point[0] for point in index.checkpoints]) > best

        def consider(snapshot: Snapshot | None) -> None:
            nonlocal best, choice
            if snapshot and (kept := gain(snapshot.tokens, [p.length for p in snapshot.checkpoints])) > best:
                best, choice = kept, snapshot

        for parked in self._parked:
            consider(parked.snapshot)
        if self._saved and owner.session and owner.session != slot.owner.session:
            consider(self._saved.load(self._saved.session_name(owner.session), improves))
        if self._saved and best < prompt.fixed:
            consider(self._saved.load(self._prefix_name(self._saved, prompt), improves))
        return choice or source

    def _keep(self, slot: Slot, prompt: Prompt | None, taker: Owner) -> None:
        """Park a slot's conversation if it is worth that, before `prompt` or a lack of cells displaces it."""
        owner, tokens = slot.owner, slot.sequence.tokens
        if owner.background:
            worth = owner.returning
        elif owner.aside:
            worth = len(tokens) >= _SHORTEST_SAVED and all(p.snapshot.tokens != tokens for p in self._parked)
        elif owner.session or (owner.private and taker.passing):
            worth = slot.unsaved or taker.passing
        else:
            # Replies that were written together lie in scattered cells, which a GPU copies one by one.
            unhurried = owner.returning or owner.private or sum(other.busy for other in self._slots) < 2
            worth = unhurried and _left_behind(tokens, prompt)
        if worth and tokens:
            self._park(slot, on_hold=taker.passing and not owner.passing)

    def _park(self, slot: Slot, *, on_hold: bool) -> None:
        """What is only put `on_hold` stays in RAM whatever its size, since the disk may not take it."""
        unsaved = slot.unsaved and bool(slot.owner.session)
        self._parked.append(_Parked(slot.sequence.snapshot(), slot.owner, unsaved, on_hold))
        for parked in [p for p in self._parked if p.owner.session or p.owner.private][
            :-_MOST_PARKED_SESSIONS
        ]:
            self._parked.remove(parked)
            self._save(parked)
        # Only the last of those, which bounds the excess by the size of the cache.
        spared = [parked for parked in self._parked if parked.on_hold][-1:]
        counted = [parked for parked in self._parked if parked not in spared]
        counted.sort(key=lambda parked: (not parked.owner.background, not parked.owner.aside))
        while sum(parked.snapshot.size for parked in counted) > _MOST_PARKED_BYTES:
            self._parked.remove(first := counted.pop(0))
            self._save(first)

    def _save(self, parked: _Parked) -> None:
        if self._saved and parked.unsaved:
            self._saved.save(self._saved.session_name(parked.owner.session), parked.snapshot)
        parked.unsaved = False

    def _prefix_name(self, saved: SavedStates, prompt: Prompt) -> str:
        return saved.name("prefix-", prompt.tokens[: prompt.fixed])


def _least_missed(slot: Slot) -> tuple[bool, bool, bool, bool, int]:
    """Empty slots come first, then what bulk jobs have done with, then asides, and then the longest idle."""
    owner, bulk = slot.owner, slot.owner.background
    return bool(slot.sequence.tokens), not bulk, bulk and owner.returning, not owner.aside, slot.released


def _outdated(tokens: list[int], prompt: Prompt, owner: Owner) -> bool:
    """Whether a parked copy is of no more use once `prompt` goes on from it. An aside's examples stay."""
    return not (_left_behind(tokens, prompt) or (owner.aside and len(tokens) == prompt.fixed))


def _left_behind(tokens: list[int], prompt: Prompt | None) -> bool:
    """Whether `prompt` discards most of the conversation in `tokens`, and enough to be worth a copy."""
    shared, fixed = (shared_length(tokens, prompt.tokens), prompt.fixed) if prompt else (0, 0)
    return len(tokens) - shared >= max(_SHORTEST_PARKED, shared - fixed)
