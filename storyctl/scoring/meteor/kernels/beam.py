"""Chooses among the candidates as the Java program's beam search does, quirks and all.

A path's cost orders it by gain (high first), then closed chunks, then distance. Equal children keep
the order of their parents and then that of their candidates, with the skip last.
"""

from numba import uintp

from storyctl.scoring.meteor.kernels.jit import Record, kernel
from storyctl.scoring.meteor.layout import BEAM_WIDTH, EXACT, HYPOTHESIS, REFERENCE

# The unit of each part of a cost. A child's key is its cost plus its parent's rank.
_DISTANCE = 1 << 6
_CHUNK = 1 << 36
_GAIN = 1 << 49
_NO_OPEN_CHUNK = -1


@kernel
def best_path(beam: Record, found: Record, hypothesis_length: int, reference_length: int) -> int:
    """The last step of the best alignment; 0 if it has no match."""
    blocks = hypothesis_length // 64 + 1
    start = beam.paths[0, 0]
    start.cost = start.reference_end = start.last_step = beam.step_count = 0
    start.hypothesis_end = _NO_OPEN_CHUNK
    for block in range(blocks):
        start.used[block] = 0
    turn, width = 0, 1
    for position in range(reference_length):
        # Past a word that nothing matches, no chunk is open and another such word changes nothing.
        if position and not (found.first[position] or found.coverage[REFERENCE, position - 1]):
            continue
        children = _choose_children(beam, turn, width, found, position)
        _grow_paths(beam, turn, children, found, position, blocks)
        turn, width = 1 - turn, children
    best = beam.paths[turn, 0]
    for rank in range(1, width):
        if _closed(beam.paths[turn, rank]) < _closed(best):
            best = beam.paths[turn, rank]
    return best.last_step


@kernel
def _choose_children(beam: Record, turn: int, width: int, found: Record, position: int) -> int:
    """Keep the cheapest ways to go past `position` in `beam.children`, and count them.

    Going candidate by candidate meets the exact matches first, so most others are turned away
    at one comparison.
    """
    count, link = 0, found.first[position]
    forced = link != 0 and _has_no_rival(found, found.entries[link])
    while link:
        match = found.entries[link]
        gain, distance = _gain(match) * _GAIN, abs(position - match.hypothesis_start) * _DISTANCE
        for parent in range(width):
            path = beam.paths[turn, parent]
            if path.reference_end <= position and _is_free(path, match):
                cost = path.cost if path.hypothesis_end == match.hypothesis_start else _closed(path)
                count = _offer(beam, count, cost - gain + parent, link)
                # The Java program charges the distance to the parent instead of the child, so it
                # is the later siblings that pay for it.
                path.cost += distance
        link = match.next
    for parent in range(0 if forced else width):
        path = beam.paths[turn, parent]
        cost = path.cost if path.reference_end > position else _closed(path)
        count = _offer(beam, count, cost + parent, 0)
    return count


@kernel
def _offer(beam: Record, count: int, key: int, candidate: int) -> int:
    """Insert a child after those with no greater key, dropping the worst if the beam is full."""
    children = beam.children
    if count == BEAM_WIDTH and key >= children[BEAM_WIDTH - 1].key:
        return count
    # Unsigned, to spare the hottest loop numba's handling of negative indices.
    rank = uintp(min(count, BEAM_WIDTH - 1))
    while rank and children[rank - uintp(1)].key > key:
        children[rank] = children[rank - uintp(1)]
        rank -= uintp(1)
    children[rank].key, children[rank].candidate = key, candidate
    return min(count + 1, BEAM_WIDTH)


@kernel
def _grow_paths(
    beam: Record, turn: int, children: int, found: Record, position: int, blocks: int
) -> None:
    for rank in range(children):
        child = beam.children[rank]
        parent, path = beam.paths[turn, child.key % _DISTANCE], beam.paths[1 - turn, rank]
        path.cost, path.last_step = child.key - child.key % _DISTANCE, parent.last_step
        path.hypothesis_end, path.reference_end = parent.hypothesis_end, parent.reference_end
        path.used[0] = parent.used[0]
        for block in range(1, blocks):
            path.used[block] = parent.used[block]
        if child.candidate:
            match = found.entries[child.candidate]
            path.hypothesis_end = match.hypothesis_start + match.hypothesis_length
            path.reference_end = position + match.reference_length
            for word in range(match.hypothesis_start, path.hypothesis_end):
                path.used[word >> 6] |= 1 << (word & 63)
            beam.step_count += 1
            step = beam.steps[beam.step_count]
            step.candidate, step.previous = child.candidate, parent.last_step
            path.last_step = beam.step_count
        elif parent.reference_end <= position:
            path.hypothesis_end = _NO_OPEN_CHUNK


@kernel
def _has_no_rival(found: Record, match: Record) -> bool:
    """Whether no other candidate touches these words, so that every path must take them."""
    covering = 0
    for offset in range(match.reference_length):
        covering += found.coverage[REFERENCE, match.reference_start + offset]
    for offset in range(match.hypothesis_length):
        covering += found.coverage[HYPOTHESIS, match.hypothesis_start + offset]
    return covering == match.reference_length + match.hypothesis_length


@kernel
def _is_free(path: Record, match: Record) -> bool:
    for word in range(match.hypothesis_start, match.hypothesis_start + match.hypothesis_length):
        if (path.used[word >> 6] >> (word & 63)) & 1:
            return False
    return True


@kernel
def _gain(match: Record) -> int:
    # Other kinds weigh a half and the Java program rounds down, so one such word gains nothing.
    if match.kind == EXACT:
        return 2
    return (match.hypothesis_length >> 1) + (match.reference_length >> 1)


@kernel
def _closed(path: Record) -> int:
    return path.cost + (0 if path.hypothesis_end == _NO_OPEN_CHUNK else _CHUNK)
