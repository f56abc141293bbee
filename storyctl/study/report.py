"""`study report`: what the raters said, and the files of ratings and of pairs made from it."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from statistics import fmean
from typing import Any

from storyctl.errors import StoryctlError, counted, name_some
from storyctl.files.atomic import check_outputs, write_text
from storyctl.reporting import note, warn
from storyctl.study import ratings
from storyctl.study.analysis import Agreement, Rater, Result, analyse, judgements, review_raters
from storyctl.study.answers import AnswerFile, Answers, answer_files, read_answers
from storyctl.study.design import MTURK, Design, Key

_UNTOUCHED = 50

FORMAT, VERSION = "storyctl-pairs", 1


@dataclass(frozen=True, kw_only=True)
class Report:
    """The findings of a study, with the raters and files that they come from.

    `flagged` raters failed a check, and `absent` ones have a page but sent nothing.
    """

    study: str
    design: Design
    results: list[Result]
    agreement: list[Agreement]
    raters: list[Rater]
    flagged: list[str]
    flagged_are_dropped: bool
    absent: list[str]
    files: list[AnswerFile]


def report_study(
    paths: Sequence[Path],
    key_file: Path,
    *,
    drop_flagged: bool,
    ratings_file: Path | None,
    pairs_file: Path | None,
) -> Report:
    if not key_file.exists():
        raise StoryctlError(f"There is no key at {key_file}.", hint="Name the study's with --key.")
    sources = list(answer_files(paths))
    check_outputs(inputs=[key_file, *sources], files=[ratings_file, pairs_file])
    key = Key.read(key_file)
    if pairs_file and not key.has_sentences:
        raise StoryctlError(
            f"{key_file} is from an earlier storyctl, and lacks the sentences that --pairs saves.",
            hint="Leave out --pairs, or export a new study.",
        )
    answers, files = read_answers(sources, key)
    for file in files:
        if file.remarks:
            warn(f"{file.file} ({file.status}): {'; '.join(file.remarks).rstrip('.')}.")
    _warn_of_untouched_sliders(key, answers)
    raters = review_raters(key, answers)
    flagged = [rater.rater for rater in raters if rater.is_flagged]
    if drop_flagged:
        answers = {asked: value for asked, value in answers.items() if asked.rater not in flagged}
    results, agreement = analyse(key, answers)
    if not results:
        raise StoryctlError(
            f"No answer in {name_some(list(paths))} counts for the study of {key_file}.",
            hint="Name the files that raters saved, and the key that was made with their pages.",
        )
    if ratings_file:
        _write_ratings(ratings_file, key, answers)
    if pairs_file:
        pairs, ties = preferred_pairs(key, answers)
        _write_lines(pairs_file, pairs)
        note(f"{pairs_file}: {counted(len(pairs), 'pair')}. Left out {counted(ties, 'tie')}.")
    absent = sorted(set(key.raters) - {rater.rater for rater in raters})
    return Report(
        study=key.study,
        design=key.design,
        results=results,
        agreement=agreement,
        raters=raters,
        flagged=flagged,
        flagged_are_dropped=drop_flagged,
        # A study that ran on Mechanical Turk used none of the pages.
        absent=absent if len(absent) < len(key.raters) else [],
        files=files,
    )


def _warn_of_untouched_sliders(key: Key, answers: Answers) -> None:
    # The release that kept no sentences also wrote a template that sent every slider.
    sent = (v for asked, v in answers.items() if key.questions[asked.question].rater == MTURK)
    if not key.has_sentences and (count := sum(value == _UNTOUCHED for value in sent)):
        warn(
            f"{counted(count, 'rating')} from Mechanical Turk at exactly {_UNTOUCHED}, which this "
            "study's template also sent for an untouched slider. They are counted."
        )


def _write_ratings(path: Path, key: Key, answers: Answers) -> None:
    """Save the answers as a file of rated stories.

    In a pairwise study, a story gets 100 for a win, 50 for a tie and 0 for a loss.
    """
    rated: dict[tuple[str, str], dict[tuple[str, str], dict[str, float]]] = defaultdict(dict)
    for asked, value in sorted(answers.items(), key=lambda answer: answer[0][:2]):
        question = key.questions[asked.question]
        values = [value] if key.design == "sliders" else [50 + 50 * value, 50 - 50 * value]
        for system, own in zip(question.systems, values, strict=True):
            if system and not question.is_check:
                rated[question.item, system].setdefault(asked[:2], {})[asked.criterion] = own
    records = (
        {
            "format": ratings.FORMAT,
            "system": system,
            "id": name,
            "album": key.items[name].album,
            "photos": key.items[name].photos,
            "story": key.items[name].written(system),
            "ratings": list(by_rater.values()),
        }
        for (name, system), by_rater in sorted(rated.items())
    )
    _write_lines(path, records)


def _write_lines(path: Path, records: Iterable[object]) -> None:
    write_text(path, "".join(f"{json.dumps(record, ensure_ascii=False)}\n" for record in records))


def preferred_pairs(key: Key, answers: Answers) -> tuple[list[dict[str, Any]], int]:
    """A record for each compared pair of stories that has a winner, and the number of ties."""
    records, ties = [], 0
    for name, systems, lead in _leads(key, answers):
        item = key.items[name]
        chosen, rejected = (item.sentences[s] for s in (systems if lead > 0 else systems[::-1]))
        if not lead or chosen == rejected:
            ties += 1
            continue
        record = {"id": name, "photos": item.photos, "chosen": chosen, "rejected": rejected}
        records.append({"format": FORMAT, "version": VERSION, **record})
    return records, ties


def _leads(key: Key, answers: Answers) -> Iterator[tuple[str, tuple[str, ...], float]]:
    """Each item and pair of systems, with a number that is positive where the first one won.

    On all criteria together, a winner has more than half of the votes, or the higher mean rating.
    """
    given: dict[tuple[str, tuple[str, ...]], list[list[float]]] = defaultdict(list)
    for criterion in key.criteria:
        for judged, values in judgements(key, answers, criterion).items():
            given[judged].append(values)
    for item in key.items:
        for pair in combinations(key.systems, 2):
            if votes := [vote for values in given[item, pair] for vote in values]:
                wins, losses = (2 * votes.count(side) > len(votes) for side in (1, -1))
                yield item, pair, wins - losses
            elif all(rated := [given[item, (system,)] for system in pair]):
                ours, theirs = (fmean(map(fmean, by_criterion)) for by_criterion in rated)
                yield item, pair, round(ours - theirs, 9)
