"""The same stories give the same scores in every layout, order and encoding."""

import csv
import io
import json
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings, strategies as st

from storyctl.api import score

WORDS = ["we", "dog", "ran", "key,", "photo;", "id", "café", "it's", '"go"', "[male]", "7", "a|b"]
METRICS = ["bleu", "rouge-l", "cider"]

sentences = st.lists(st.sampled_from(WORDS), min_size=2, max_size=5).map(
    lambda w: " ".join(w) + "."
)
stories = st.lists(sentences, min_size=2, max_size=2)
corpora = st.dictionaries(
    st.integers(1, 999).map(str),
    st.tuples(stories, st.lists(stories, min_size=2, max_size=2)),
    min_size=2,
    max_size=4,
)


def joined(story):
    return " ".join(story)


PREDICTIONS = {
    "texts": lambda name, story: [{"id": name, "text": joined(story)}],
    "albums": lambda name, story: [{"Album ID": int(name), "Prediction": joined(story)}],
    "lists": lambda name, story: [{"story_id": name, "sentences": story}],
    "columns": lambda name, story: [{"sent2": story[1], "key": name, "sent1": story[0]}],
    "rows": lambda name, story: [{"id": name, "order": n, "text": t} for n, t in enumerate(story)],
    "copies": lambda name, story: [{"id": name, "output": joined(story)}] * 2,
}
REFERENCES = {
    "texts": lambda name, told: [{"id": name, "reference": joined(story)} for story in told],
    "lists": lambda name, told: [{"image_id": name, "captions": list(map(joined, told))}],
    "columns": lambda name, told: [{"id": name, "ref1": joined(told[0]), "ref2": joined(told[1])}],
    "rows": lambda name, told: [
        {"album": name, "story_id": f"{name}x{k}", "position": n + 1, "text": text}
        for k, story in enumerate(told)
        for n, text in enumerate(story)
    ],
}


def cells(records):
    rows = [list(records[0]), *(record.values() for record in records)]
    return [[repr(cell) if isinstance(cell, list) else cell for cell in row] for row in rows]


def delimited(delimiter):
    def write(records):
        csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(cells(records))
        return text.getvalue()

    return write


def dumps(value):
    return json.dumps(value, ensure_ascii=False)


def workbook(records):
    from openpyxl import Workbook

    book = Workbook()
    for row in cells(records):
        book.active.append(row)
    book.save(content := io.BytesIO())
    return content.getvalue()


def parquet(records):
    import pyarrow as pa
    import pyarrow.parquet as pq

    pq.write_table(pa.Table.from_pylist(records), content := io.BytesIO())
    return content.getvalue()


CONTAINERS = {
    "commas.csv": delimited(","),
    "semicolons.csv": delimited(";"),
    "tabs.txt": delimited("\t"),
    "list.json": dumps,
    "wrapped.json": lambda records: dumps({"model": "m", "results": records}),
    "frame.json": lambda r: dumps({key: {n: row[key] for n, row in enumerate(r)} for key in r[0]}),
    "lines.jsonl": lambda records: "\r\n".join(map(dumps, records)),
    "book.xlsx": workbook,
    "rows.parquet": parquet,
}


def saved(data, folder, container, layout, items):
    records = data.draw(st.permutations([row for item in items.items() for row in layout(*item)]))
    content = CONTAINERS[container](records)
    if isinstance(content, str):
        encodings = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"]
        content = content.encode(data.draw(st.sampled_from(encodings)))
    (path := Path(folder, container)).write_bytes(content)
    return path


@pytest.mark.parametrize("container", CONTAINERS)
@settings(max_examples=40)
@given(corpus=corpora, data=st.data())
def test_layout_order_and_encoding_move_no_score(container, corpus, data):
    ours, theirs = ({name: pair[side] for name, pair in corpus.items()} for side in (0, 1))
    plain = {name: list(map(joined, told)) for name, told in theirs.items()}
    expected = score(ours, references=plain, protocol="vist-album", metrics=METRICS)
    with TemporaryDirectory() as one, TemporaryDirectory() as other:
        files = [
            saved(data, folder, container, layouts[data.draw(st.sampled_from(list(layouts)))], side)
            for folder, layouts, side in ((one, PREDICTIONS, ours), (other, REFERENCES, theirs))
        ]
        found = score(files[0], references=files[1], protocol="vist-album", metrics=METRICS)
    assert found.signature == expected.signature
    assert found.scores == pytest.approx(expected.scores)
