"""The decode loop. Each step admits the requests that have room, and runs one pass for some of them.

A pass either reads pieces of prompts or writes replies. It never does both, since llama.cpp would then have
every token attend to the cells of all the sequences in it. Bulk work runs only while there is no other.
"""

import dataclasses
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import NamedTuple

from localagent.contracts.errors import UsageError
from localagent.contracts.events import Progress
from localagent.engine.decoding.costs import LARGEST, PassCosts
from localagent.engine.decoding.joint_drafting import JointDrafter, Offer, longest_share
from localagent.engine.decoding.load_costs import PIECE_SECONDS, LoadCosts
from localagent.engine.decoding.pictures import run_end
from localagent.engine.decoding.protocols import AbortedError, Floats
from localagent.engine.decoding.sequence import Feed, cells_of, feed_together
from localagent.engine.decoding.slots import Slots
from localagent.engine.decoding.task import Task
from localagent.prompt.builder import shared_length
from localagent.system.crashes import end_if_native_fault

# A request is admitted if there are cells for this much of each reply. A longer one may pre-empt another.
_REPLY_CELLS = 128
# A request waits for another to read their common start, if that saves it this many tokens.
_WORTH_WAITING = 16
# Prompts share a pass only while attending to each other's cells costs little.
_MOST_JOINT_CELLS = 1024
# While prompts are read, replies that are under way get this share of the time.
_WRITING_SHARE = 0.25
# A pre-empted bulk request is copied to RAM if reading it again would take longer than this.
_SECONDS_WORTH_PARKING = 1.0
# Up to this many tokens, a pass on a GPU takes about as long as its weights take to read.
_NARROW_PASS = 32


class _Share(NamedTuple):
    """One task's tokens in a pass."""

    task: Task
    certain: list[int]
    draft: list[int]

    @property
    def outputs(self) -> int:
        """Logits are needed only where a token is to be chosen."""
        chooses = self.task.reply is not None and len(self.certain) == self.task.unread
        return chooses + len(self.draft)


class Scheduler:
    def __init__(self, slots: Slots, costs: PassCosts) -> None:
        self.slots, self._context = slots, next(iter(slots)).sequence.context
        self._alone, self._costs = costs, LoadCosts()
        self._joint = JointDrafter(costs, self._costs)
        self._waiting: list[Task] = []
        self._running: list[Task] = []
        self._ended: list[Task] = []
        self._full = False
        """No waiting task can start until something ends or arrives."""
        self._stalled_seconds, self._stalled_tokens = 0.0, 0
        """How much has been read since the replies last had their turn."""
        self._owed_seconds = 0.0

    def add(self, task: Task) -> None:
        self._enqueue(task)
        self._full = False

    def step(self) -> list[Task]:
        """Run at most one pass, and return the tasks that have ended."""
        for task in [task for task in (*self._running, *self._waiting) if task.interrupted()]:
            self._end(task)
        if self._waiting and not (self._full and self._running):
            self._admit()
        if active := [task for task in self._running if not task.background] or list(self._running):
            readers = [
                task for task in active if task.read < len(task.prompt.tokens) or task.unread > LARGEST
            ]
            writers = [task for task in active if task not in readers]
            if writers and (not readers or self._owed_seconds > 0):
                self._write(writers)
            else:
                self._read(readers, writers)
        ended, self._ended = self._ended, []
        if ended and not (self._running or self._waiting):
            self.slots.drop_parked_bulk()
        return ended

    def _admit(self) -> None:
        follows = False
        for task in list(self._waiting):
            if not self._can_start(task):
                self._full = not follows
                break
            if self._waits_for_prefix(task):
                follows = True
            else:
                self._start(task)
        for task in self._waiting if self._full else ():
            if not (task.told_to_wait or task.admitted):
                task.told_to_wait = True
                task.emit(Progress("waiting"))

    def _can_start(self, task: Task) -> bool:
        """Whether there is a slot, and cells for all to go on. Bulk work is no obstacle to other work."""
        if task.background and not all(other.background for other in (*self._running, *self._waiting)):
            return False
        if not (peers := [other for other in self._running if other.background == task.background]):
            return True
        if len(peers) == len(self.slots) or (task.background and not self.slots.available(background=True)):
            return False
        held = [peer.slot for peer in peers]
        shared = max(slot.gain(task.tokens) for slot in held)
        if task.background and (reserved := self.slots.reserved()):
            held.append(reserved)
        wanted = sum(one.unread + min(one.room, _REPLY_CELLS) for one in (*peers, task)) - shared
        return cells_of([slot.sequence for slot in held]) + wanted <= self._context.size

    def _waits_for_prefix(self, task: Task) -> bool:
        """Whether a running task is about to read how this one begins. It then keeps its state there."""
        readers = [one for one in self._running if not one.begun and one.background == task.background]
        if not readers:
            return False
        wanted = task.tokens[:-1]
        worth = max(slot.gain(wanted) for slot in self.slots) + _WORTH_WAITING
        for reader in readers:
            # The last token is read in a pass that may hold a draft.
            shared = shared_length(reader.tokens[:-1] if reader.reply else reader.tokens, wanted)
            if shared >= worth and reader.read < shared:
                if reader.slot.sequence.forgets and wanted[shared - 1] >= 0:
                    near = reader.read < reader.prompt.fixed <= shared < reader.prompt.fixed + _WORTH_WAITING
                    reader.stops.add(reader.prompt.fixed if near else shared)
                return True
        return False

    def _start(self, task: Task) -> None:
        if not self.slots.available(background=task.background):
            self._preempt(self._victim(background=True))
        prompt = dataclasses.replace(task.prompt, tokens=task.tokens) if task.begun else task.prompt
        with self._guarding(task):
            now = time.perf_counter()
            task.held = slot = self.slots.take(prompt, task.owner, partial(self._make_room, task))
            self._waiting.remove(task)
            self._running.append(task)
            if not task.admitted:
                task.admitted, task.cached = now, task.read
            if slot.sequence.forgets:
                task.stops |= {prompt.fixed} if slot.owner.passing else {prompt.fixed, prompt.turn_start}
            elif task.stores and self.slots.lacks_prefix(prompt):
                task.stops.add(prompt.fixed)
            slot.drafter.start(list(prompt.text_tokens))
            self._note_progress(task)

    def _make_room(self, task: Task, cells: int) -> bool:
        """Free cells for `task`, from what matters less than it does."""
        while not self.slots.has_room(cells):
            if self.slots.evict(task.owner, only_bulk=True):
                continue
            if not task.background and any(other.background for other in self._running):
                self._preempt(self._victim(background=True))
            elif not self.slots.evict(task.owner):
                return False
        return True

    def _has_room(self, task: Task, cells: int) -> bool:
        """Make room for a pass. False where a task had to give way for it, so that the plan is void."""
        if self._make_room(task, cells):
            return True
        assert len(self._running) > 1, "a request that is alone fits"
        self._preempt(self._victim(background=task.background))
        self._full = True
        return False

    def _victim(self, *, background: bool) -> Task:
        """The latest to arrive, so that the earliest always gets to its end."""
        return max((task for task in self._running if task.background == background), key=_in_turn)

    def _preempt(self, task: Task) -> None:
        slot = task.slot
        slow_to_read = (task.read - task.prompt.fixed) * self._costs.rate > _SECONDS_WORTH_PARKING
        slot.owner = dataclasses.replace(slot.owner, returning=slow_to_read or not task.background)
        self._running.remove(task)
        self.slots.release(slot)
        task.held = None
        self._enqueue(task)

    def _enqueue(self, task: Task) -> None:
        self._waiting = sorted([*self._waiting, task], key=_in_turn)

    def _read(self, readers: list[Task], writers: list[Task]) -> None:
        context = self._context
        alone = len(readers) + len(writers) == 1 and not readers[0].background
        size = (
            context.batch_limit if alone else self._costs.piece(context.smallest_piece, context.batch_limit)
        )
        # A short prompt overtakes a long one, though not one that has waited for as long as it would take.
        readers.sort(key=lambda task: task.arrived + len(task.tokens[task.cached :]) * self._costs.rate)
        shares = self._pieces(readers, size)
        task, certain, _ = shares[0]
        tokens = sum(len(share.certain) for share in shares)
        opens = alone and task.reply and not task.begun and len(certain) == task.unread
        room = task.draft_room(len(certain)) if opens else 0
        if not self._has_room(task, tokens + room):
            return
        with self._guarding(task):
            if opens and task.reply:
                shares = [_Share(task, certain, task.slot.drafter.open(certain, room, task.reply.opening()))]
            if certain[0] < 0 and (projector := task.slot.sequence.projector):
                projector.show(picture for message in task.request.messages for picture in message.pictures)
        if task.ended:
            return
        for one, _, _ in shares:
            if one.reply and not one.begun:
                one.emit(Progress("reading", one.read, len(one.tokens)))
        # A GPU that is not waited for reads one piece while the next is made ready.
        timed = certain[0] >= 0 and (not alone or len(certain) == task.unread)
        seconds = self._run(shares, timed=timed, may_abort=len(shares) == 1 and len(certain) > 8)
        if timed and seconds:
            self._costs.record_reading(tokens + len(shares[0].draft), seconds)
        self._alone.interrupt()
        self._joint.interrupt()
        if writers:
            self._stall(writers, seconds, tokens)

    def _pieces(self, readers: list[Task], size: int) -> list[_Share]:
        """What the first reader reads next, and what others can read in the rest of the pass."""
        shares, cells, left = list[_Share](), 0, size
        for task in readers:
            at = task.read
            rest = min((stop for stop in task.stops if at < stop), default=len(task.tokens)) - at
            # A little that is left over would take a pass of its own.
            most = left + min(size // 4, self._context.batch_limit - size)
            certain = task.tokens[at : run_end(task.tokens, at, rest if rest <= most else left)]
            cells += max(at + len(certain) - task.prompt.fixed, len(certain))
            if shares and (certain[0] < 0 or cells > _MOST_JOINT_CELLS):
                break
            shares.append(_Share(task, certain, []))
            left -= len(certain)
            if left <= 0 or certain[0] < 0 or len(shares) == self._context.widest_pass:
                break
        return shares

    def _stall(self, writers: list[Task], seconds: float, tokens: int) -> None:
        """Note that replies have waited for prompts. Those that arrived together may wait for each other."""
        self._stalled_seconds += seconds
        self._stalled_tokens += tokens
        if writers[0].background:  # Nobody watches these, and wider passes write them sooner.
            due = self._stalled_tokens >= self._context.size
        else:
            streaming = any(task.passes for task in writers) and self._stalled_seconds >= PIECE_SECONDS
            due = streaming or self._stalled_tokens >= self._context.batch_limit
        if due:
            self._owed_seconds = self._stalled_seconds * _WRITING_SHARE / (1 - _WRITING_SHARE)

    def _write(self, writers: list[Task]) -> None:
        seconds = self._write_one(writers[0]) if len(writers) == 1 else self._write_several(writers)
        self._owed_seconds = max(self._owed_seconds - seconds, 0.0)
        self._stalled_seconds, self._stalled_tokens = 0.0, 0

    def _write_one(self, task: Task) -> float:
        certain, room = task.tokens[task.read :], task.draft_room(task.unread)
        # A head guesses into cells too, so there must be room before the draft is chosen.
        if not self._has_room(task, len(certain) + room):
            return 0.0
        with self._guarding(task):
            draft = task.slot.drafter.propose(certain, room, task.reply)
        if task.ended or not (seconds := self._run([_Share(task, certain, draft)])):
            return 0.0
        self._alone.record(len(certain) + len(draft), seconds)
        self._joint.interrupt()
        return seconds

    def _write_several(self, tasks: list[Task]) -> float:
        most, offers, shares = longest_share(tasks, self._context.widest_pass), [], []
        if not self._has_room(tasks[0], most * len(tasks)):
            return 0.0
        for task in tasks:
            with self._guarding(task):
                offers.append(Offer(task, most))
        if len(offers) == len(tasks):
            with self._guarding(*tasks):
                length, drafts = self._joint.propose(offers, most)
                for task, offer, draft in zip(tasks, offers, drafts, strict=True):
                    shares.append(_Share(task, offer.certain[:length], draft))
        if not (shares and (seconds := self._run(shares, timed=True))):
            return 0.0
        self._costs.record_writing(length * len(tasks), seconds)
        self._alone.interrupt()
        return seconds

    def _run(self, shares: Sequence[_Share], *, timed: bool = False, may_abort: bool = False) -> float:
        """Run one pass and hand out its logits. Returns its seconds, or 0 where it did not finish.

        A pass of several sequences is never given up half-way, which would spoil them all. One that gives no
        logits must be `timed` for its seconds to be right.
        """
        context, rows = self._context, list[Floats]()
        feeds = [Feed(one.task.slot.sequence, one.certain + one.draft, one.outputs) for one in shares]
        aborting = context.aborting(shares[0].task.interrupted) if may_abort else nullcontext()
        with self._guarding(*(share.task for share in shares)), suppress(AbortedError), aborting:
            if timed:
                context.wait()
            passes, start = context.passes, time.perf_counter()
            rows = feed_together(feeds)
            if timed:
                context.wait()
        if not rows:
            return 0.0
        seconds, passes = time.perf_counter() - start, context.passes - passes
        weight = max(passes, sum(len(feed.tokens) for feed in feeds) / _NARROW_PASS)
        for (task, _, draft), logits in zip(shares, rows, strict=True):
            if task.begun:
                task.passes += passes
                task.pass_seconds += seconds
                task.pass_weight += weight
            try:
                if len(logits):
                    task.accept(logits, draft)
                self._note_progress(task)
            except Exception as error:
                self._fail(task, error)
        return seconds

    def _note_progress(self, task: Task) -> None:
        if task.read in task.stops:
            self.slots.checkpoint(task.slot, anchor=task.prompt.follows_user)
            if task.read == task.prompt.fixed and task.stores:
                self.slots.keep_prefix(task.slot, task.prompt)
        if task.reply.finish if task.reply else task.unread <= 0:
            self._end(task)

    @contextmanager
    def _guarding(self, *tasks: Task) -> Iterator[None]:
        """An error in the block ends these tasks, and no others."""
        try:
            yield
        except Exception as error:
            for task in tasks:
                self._fail(task, error)
            # A pass of several that stops half-way may have been moving the others' recurrent state.
            for slot in self.slots if len(tasks) > 1 else ():
                if slot.sequence.forgets:
                    slot.sequence.clear()

    def _fail(self, task: Task, error: Exception) -> None:
        end_if_native_fault(error)
        task.error = error
        if task.held and not isinstance(error, UsageError):
            task.held.clear()  # The cache may be half-updated, so it is neither used again nor saved.
        self._end(task)

    def _end(self, task: Task) -> None:
        if task.ended:
            return
        task.ended, self._full = True, False
        self._ended.append(task)
        (self._running if task.held else self._waiting).remove(task)
        if slot := task.held:
            if task.request.aside:
                slot.sequence.rewind(task.prompt.fixed)
            self.slots.release(slot)
            task.held = None


def _in_turn(task: Task) -> tuple[bool, float]:
    return task.background, task.arrived
