"""A dataset in any shape is read as it was written, or the command asks which reading is meant."""

import json
import re
import unicodedata
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings, strategies as st

from storyctl.api import StoryctlError
from storyctl.data.dataset import open_dataset
from support.dataset_layouts import pixels, save, save_csv, save_lines

TRIPS = ("harbour", "Café Rosa", "alps", "garden party")
TOLD = {
    trip: [(f"{n}{place}.jpg", f"At {trip} we saw thing {place}.") for place in range(3)]
    for n, trip in enumerate(TRIPS, start=1)
}
DATA = Path("data")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def content(path, **columns):
    stories = open_dataset(path, columns=columns).stories
    return sorted(list(zip(s.photo_ids, s.sentences, strict=False)) for s in stories)


def offers(error):
    """The columns of each reading that a message offers."""
    lines = (re.findall(r'data\.columns\.(\w+)="(.*?)"', line) for line in error.hint.split("\n"))
    return [dict(flags) for flags in lines if flags]


def refusal(path, **columns):
    with pytest.raises(StoryctlError) as caught:
        open_dataset(path, columns=columns)
    return caught.value


def table(header, cells):
    """A row for each photo. `cells` gives those before its photo and its sentence."""
    rows = [(*cells(trip, place), *told) for trip in TRIPS for place, told in enumerate(TOLD[trip])]
    return save_csv(DATA / "t.csv", [(*header, "Photo", "Text"), *rows])


def decomposed(trip, place):
    return unicodedata.normalize("NFD", trip) if place == 1 else trip


CLEAR = {
    "album-title": (("Album Title", "Order"), lambda t, p: (t, p)),
    "merged": (("album", "order"), lambda t, p: ("" if p else t, p)),
    "merged-id": (("story_id",), lambda t, p: ("" if p else t,)),
    "hundreds": (("album", "order"), lambda t, p: (t, 100 * p + 100)),
    "uneven": (("album", "order"), lambda t, p: (t, len(t) + 7 * p * p + 13 * len(t) * p)),
    "scientific": (("album", "order"), lambda t, p: (t, f"{p + 1}E+00")),
    "decimals": (("album", "order"), lambda t, p: (t, f"{p},00")),
    "accents": (("album", "order"), lambda t, p: (decomposed(t, p), p)),
    "capitals": (("album", "order"), lambda t, p: (t.upper() if p else t, p)),
    "two-writers": (("album", "order", "writer"), lambda t, p: (t, p, "AB"[p % 2])),
    "id-in-album": (("album", "story_id"), lambda t, p: (t, "first")),
    "measures": (("story_id", "order", "Clip Score"), lambda t, p: (t, p, len(t) % 3)),
    "chance-repeats": (("album", "order", "width"), lambda t, p: (t, p, 640 + p % 2)),
}
UNCLEAR = {
    "row-number": (("id", "album", "order"), lambda t, p: (f"{t}{p}", t, p)),
    "unknown-album": (("Occasion", "order"), lambda t, p: (t, p)),
    "unknown-merged": (("Occasion", "order"), lambda t, p: ("" if p else t, p)),
    "unknown-both": (("Occasion", "Nr"), lambda t, p: (t, p + 1)),
    "unknown-number": (("trip",), lambda t, p: (len(t),)),
    "title": (("Title",), lambda t, p: (f"{t}!".replace(" ", "-"),)),
    "set": (("set",), lambda t, p: (t,)),
    "story-id-of-rows": (("story_id", "album", "order"), lambda t, p: (f"{t}{p}", t, p)),
    "within-an-album": (("album", "Trip", "order"), lambda t, p: (1, t, 3 * TRIPS.index(t) + p)),
    "no-order": (("album",), lambda t, p: (t,)),
    "only-order": (("order",), lambda t, p: (p,)),
    "only-unknown-order": (("Nr",), lambda t, p: (p + 1,)),
    "fractions": (("Day",), lambda t, p: (len(t) / 4,)),
    "account": (("Account",), lambda t, p: (t,)),
    "id-is-order": (("album", "id"), lambda t, p: (t, p)),
    "id-in-unknown": (("Occasion", "story_id"), lambda t, p: (t, 1)),
    "id-in-unknown-ordered": (("Occasion", "story_id", "order"), lambda t, p: (t, 1, p)),
}


@pytest.mark.parametrize("shape", CLEAR)
def test_a_table_with_one_reading_is_read(shape):
    assert content(table(*CLEAR[shape])) == sorted(TOLD.values())


@pytest.mark.parametrize("shape", UNCLEAR)
def test_a_table_with_two_readings_shows_each_and_its_flags_settle_it(shape):
    error = refusal(path := table(*UNCLEAR[shape]))
    assert "4 stories" in error.hint and '"At harbour we saw thing 0. At harbour' in error.hint
    assert sorted(TOLD.values()) in [content(path, **columns) for columns in offers(error)]


@pytest.mark.parametrize("values", [(7, 3, 12, 5), (1, 2, 1, 2), ("We had fun.", "Oh!", "a", "b")])
def test_an_unknown_column_is_asked_about_whatever_its_values_and_their_order(values):
    rows = [
        (value, *TOLD[trip][n]) for n in range(3) for value, trip in zip(values, TRIPS, strict=True)
    ]
    path = save_csv(DATA / "t.csv", [("Tour", "photo", "text"), *rows])
    assert {"album": "Tour", "position": "row"} in offers(refusal(path))
    assert len(content(path, album="Tour", position="row")) == len(set(values))


@pytest.mark.parametrize("header", [("Width", "original height"), ("licence", "likes_count")])
def test_measures_and_the_numbers_of_a_photos_captions_group_nothing(header):
    rows = [(f"{n}.jpg", k, n % 3, n // 4, f"A cat {k}.") for n in range(12) for k in range(3)]
    path = save_csv(DATA / "t.csv", [("image_name", "comment_number", *header, "comment"), *rows])
    assert len(content(path)) == 36


@pytest.mark.parametrize("separator", ["/", "\\"])
def test_the_photos_folders_may_be_albums(separator):
    rows = [(f"{t}{separator}{n}.jpg", TOLD[t][n][1]) for t in TRIPS for n in range(3)]
    error = refusal(path := save_csv(DATA / "t.csv", [("photo", "text"), *rows]))
    joined, apart, loose = offers(error)
    assert "the photos' folder may join rows" in error.message
    stories = open_dataset(path, columns=joined).stories
    assert [(s.album, s.sentences) for s in stories] == [
        (trip, tuple(text for _, text in TOLD[trip])) for trip in TRIPS
    ]
    assert len({(s.album, s.split) for s in open_dataset(path, columns=apart).stories}) == 4
    assert len(content(path, **loose)) == 12


@pytest.mark.parametrize(
    "folders",
    [
        "img",
        "old new",
        "train val test",
        "https://a.invalid/1 https://a.invalid/2 https://a.invalid/3",
    ],
)
def test_folders_that_are_no_albums_are_not_asked_about(folders):
    rows = [
        (f"{name}/{k}{n}.jpg", "A cat.") for k, name in enumerate(folders.split()) for n in "123"
    ]
    assert len(content(save_csv(DATA / "t.csv", [("photo", "text"), *rows]))) == len(rows)


def test_a_column_of_splits_under_an_unknown_name_is_not_mixed_into_made_ones():
    rows = [(f"{n}.jpg", "A cat.", "Training" if n < 280 else "TEST") for n in range(300)]
    path = save_csv(DATA / "t.csv", [("photo", "text", "Subset"), *rows])
    assert offers(refusal(path)) == [{"split": "Subset"}, {"split": "none"}]
    assert open_dataset(path, columns={"split": "Subset"}).splits == {"train": 280, "test": 20}
    assert open_dataset(path, columns={"split": "none"}).has_made_splits


def test_an_unknown_order_is_offered_as_one_and_not_as_an_album():
    error = refusal(table(("Occasion", "Step"), lambda t, p: (t, p)))
    assert offers(error) == [
        {"album": "Occasion", "position": "Step"},
        {"album": "Occasion", "position": "none"},
        {"album": "none", "position": "none"},
    ]


def test_an_album_may_be_inside_a_record_or_unnamed_at_the_top_and_sparse_notes_are_none():
    def rows(extra):
        pairs = enumerate((trip, *told) for trip in TRIPS for told in TOLD[trip])
        records = [{"photo": photo, "text": text} | extra(n, t) for n, (t, photo, text) in pairs]
        return saved(DATA / "t.json", records)

    nested = rows(lambda n, trip: {"meta": {"trip": trip}})
    assert content(nested, **offers(refusal(nested))[0]) == sorted(TOLD.values())
    assert "'trip'" in refusal(rows(lambda n, trip: {"trip": trip if n > 2 else ""})).message
    assert len(content(rows(lambda n, trip: {"remark": "blurred" if n in (2, 7) else ""}))) == 12


def test_rows_can_be_kept_apart_as_captions_in_their_albums():
    error = refusal(path := table(*UNCLEAR["unknown-album"]))
    columns = {"album": "Occasion", "position": "none"}
    assert columns in offers(error)
    stories = open_dataset(path, columns=columns).stories
    assert len(stories) == 12 and len({(s.album, s.split) for s in stories}) == 4


def test_an_unknown_order_is_not_passed_over():
    rows = [(1, place, *TOLD["alps"][place]) for place in (2, 0, 1)]
    path = save_csv(DATA / "t.csv", [("story_id", "Nr", "photo", "text"), *rows])
    assert offers(refusal(path)) == [{"position": "Nr"}, {"position": "row"}]
    assert content(path, position="Nr") == [TOLD["alps"]]


def test_whole_stories_under_an_unknown_album_ask_for_it():
    rows = [(t, f"{t}{n}a.jpg;{t}{n}b.jpg", "We came. We left.") for t in "wxyz" for n in "12"]
    path = save_csv(DATA / "t.csv", [("Holiday", "photos", "story"), *rows])
    assert offers(refusal(path)) == [{"album": "Holiday"}, {"album": "none"}]


def test_two_tellings_of_an_album_stay_apart_under_a_known_or_a_named_writer():
    rows = [("alps", who, n, *told) for who in "AB" for n, told in enumerate(TOLD["alps"])]
    rows = [(*row[:-1], f"{row[1]}: {row[-1]}") for row in rows]
    path = save_csv(DATA / "t.csv", [("album", "author", "order", "photo", "text"), *rows])
    assert len(expected := content(path)) == 2
    save_csv(path, [("album", "Teller", "order", "photo", "text"), *rows])
    [columns] = offers(refusal(path))
    assert content(path, **columns) == expected


def test_a_missing_row_is_refused_by_its_album_whatever_the_step():
    header, cells = CLEAR["hundreds"]
    path = table(header, lambda t, p: cells(t, 3 if (t, p) == ("alps", 2) else p))
    assert "story alps has no sentence at position 300" in refusal(path).message


def test_rows_with_letters_for_positions_can_be_joined_as_they_stand():
    path = table(("album", "order"), lambda t, p: (t, "abc"[p]))
    [columns] = offers(refusal(path))
    assert content(path, **columns) == sorted(TOLD.values())


def test_a_slip_that_rules_a_reading_out_is_named_beside_the_other():
    path = table(("album", "order", "id"), lambda t, p: (t, 2 * p, f"{t}{p}"))
    assert "It fails: data/t.csv, line 3: story harbour has no sentence at" in refusal(path).hint


def test_a_story_in_one_merged_cell_spans_its_rows():
    rows = [
        ("" if n else trip, n, photo, "" if n else " ".join(text for _, text in told))
        for trip, told in TOLD.items()
        for n, (photo, _) in enumerate(told)
    ]
    path = save_csv(DATA / "t.csv", [("album", "order", "photo", "story"), *rows])
    assert content(path) == sorted(TOLD.values())


@pytest.mark.parametrize(
    ("cells", "splits"),
    [
        (lambda t, p: "" if p else "test" if t == "alps" else "train", {"train": 3, "test": 1}),
        (
            lambda t, p: "" if p else {"harbour": "train", "alps": "test"}.get(t, ""),
            {"train": 2, "test": 2},
        ),
        (lambda t, p: "test" if t == "harbour" else "", {"train": 3, "test": 1}),
    ],
    ids=["merged-by-album", "merged-by-split", "only-test-marked"],
)
def test_a_blank_split_repeats_the_one_above_only_if_cells_were_merged(cells, splits):
    path = table(("album", "order", "split"), lambda t, p: (t, p, cells(t, p)))
    assert open_dataset(path).splits == splits


def test_each_album_may_have_its_own_folder_of_like_named_photos():
    rows = [(trip, n, f"{n}.jpg", f"We ate {n}.") for trip in TRIPS for n in range(2)]
    for trip, n, name, _ in rows:
        save(DATA / "2024" / trip / name, pixels(TRIPS.index(trip), n))
    path = save_csv(DATA / "t.csv", [("album", "order", "photo", "text"), *rows])
    stories = open_dataset(path).stories
    assert [{p.path.parent.name for p in s.photos} for s in stories] == [{t} for t in TRIPS]
    assert len({story.id for story in stories}) == 4


def test_extra_sentences_join_their_neighbours_and_too_few_are_refused(caplog):
    rows = [("1.jpg 2.jpg", "We came by train. Phew! We left by boat.")]
    path = save_csv(DATA / "t.csv", [("photos", "story"), *rows])
    assert content(path) == [[("1.jpg", "We came by train. Phew!"), ("2.jpg", "We left by boat.")]]
    assert "more sentences than photos" in caplog.text
    save_csv(path, [("photos", "story"), *rows, ("3.jpg 4.jpg", "We stayed.")])
    assert "3.jpg-4.jpg (2 photos, 1 sentence)" in refusal(path).message


def test_a_header_in_another_language_or_none_at_all():
    rows = [(trip, *told) for trip in TRIPS for told in TOLD[trip]]
    path = save_csv(DATA / "t.csv", [("Sommer",), ("Reise", "Bild", "Satz"), *rows], delimiter=";")
    assert content(path, id="Reise", text="Satz") == sorted(TOLD.values())
    assert "data.columns.text=3" in refusal(save_csv(path, rows)).hint
    assert content(path, id="1", text="3") == sorted(TOLD.values())


@pytest.mark.parametrize("name", ["own.jsonl", "own.json", "own.csv"])
def test_our_own_records_are_the_same_in_any_kind_of_file(name):
    records = [
        {
            "id": n,
            "photos": [f"{n}.jpg"],
            "sentences": ["We sat."],
            "about": f"Day {n}",
            "tone": "dry",
        }
        for n in range(20)
    ]
    stories = open_dataset(saved(DATA / name, records)).stories
    assert [(s.id, s.split, s.about, s.tone) for s in stories] == [
        (str(n), "train", f"Day {n}", "dry") for n in range(20)
    ]


def test_an_object_of_splits_is_not_read_as_three_stories():
    rows = [{"image": photo, "caption": text} for photo, text in TOLD["alps"]]
    path = save(DATA / "t.json", json.dumps({"train": rows[:2], "validation": rows[2:]}))
    assert open_dataset(path).splits == {"train": 2, "val": 1}


def said(role, content):
    return {"role": role, "content": content}


CHATS = {
    "llava": lambda photo, text: {
        "image": photo,
        "conversations": [
            {"from": "human", "value": "<image>\nWhat is this?"},
            {"from": "gpt", "value": "It is a photo."},
            {"from": "human", "value": "Tell me more."},
            {"from": "gpt", "value": text},
        ],
    },
    "trl": lambda photo, text: {
        "images": [photo],
        "messages": [
            said("user", [{"type": "image"}, {"type": "text", "text": "Describe it."}]),
            said("assistant", [{"type": "text", "text": text}]),
        ],
    },
    "photo-in-turn": lambda photo, text: {
        "messages": [said("user", [{"type": "image", "image": photo}]), said("assistant", text)]
    },
    "completion": lambda photo, text: {
        "images": [photo],
        "prompt": [said("user", "Describe it.")],
        "completion": [said("assistant", text)],
    },
    "alpaca": lambda photo, text: {
        "instruction": "Describe it.",
        "output": text,
        "images": [photo],
    },
}


@pytest.mark.parametrize(("shape", "name"), list(product(CHATS, ["t.json", "t.parquet"])))
def test_a_chat_stands_for_its_assistants_last_turn(shape, name):
    records = [CHATS[shape](*told) for told in TOLD["alps"]]
    name = "t.jsonl" if (shape, name) == ("photo-in-turn", "t.parquet") else name
    assert content(saved(DATA / name, records)) == [[told] for told in TOLD["alps"]]


def test_a_dotted_path_reaches_into_a_record_and_is_offered():
    records = [{"meta": {"file": p}, "en": {"long": [t, "No."]}} for p, t in TOLD["alps"]]
    path = saved(DATA / "t.jsonl", records)
    assert offers(refusal(path)) == [{"text": "en.long.0"}]
    assert content(path, text="en.long.0", photos="meta.file") == [[t] for t in TOLD["alps"]]


@pytest.mark.parametrize("beside", ["{}.txt", "{}.jpg.txt", "{}.caption"])
def test_each_photo_may_have_its_text_in_a_file_beside_it(beside, caplog):
    for folder, number in product(("train/00000", "val/00000"), (1, 2)):
        save(DATA / folder / f"{number}.jpg", pixels(number))
        save(DATA / folder / beside.format(number), f"\ufeffIn {folder}, {number}.\r\n")
        save(DATA / folder / f"{number}.json", '{"status": "success"}')
    save(DATA / "train/00000/untold.jpg", pixels(0))
    save(DATA / "train/00000_stats.json", '{"count": 3}')
    found = [(s.split, s.photos[0].path, s.text) for s in open_dataset(DATA).stories]
    assert found == [
        (split, DATA / split / f"00000/{n}.jpg", f"In {split}/00000, {n}.")
        for split, n in product(("train", "val"), (1, 2))
    ]
    assert "left out 1 of 5" in caplog.text


def test_texts_beside_photos_in_many_folders_open_as_they_are_or_by_folder():
    for trip, number in product(TRIPS, (1, 2)):
        save(DATA / trip / f"{number}.jpg", pixels(number))
        save(DATA / trip / f"{number}.txt", f"Day {number}.")
    assert len(content(DATA)) == len(content(DATA, album="folder")) == 8
    assert len(content(DATA, album="folder", position="row")) == 4


def test_a_detectors_labels_beside_the_photos_are_not_their_texts():
    save(DATA / "1.jpg", pixels(0))
    save(DATA / "1.txt", "0 0.5 0.5 0.2 0.1\n")
    assert "No table in data" in refusal(DATA).message


def saved(path, records):
    """Write the records in the kind of file that the path's ending names."""
    path.parent.mkdir(exist_ok=True)
    cells = [list(records[0]), *(record.values() for record in records)]
    cells = [[json.dumps(c) if isinstance(c, list) else c for c in row] for row in cells]
    if path.suffix in (".csv", ".tsv"):
        save_csv(path, cells, delimiter=";" if path.suffix == ".csv" else "\t")
    elif path.suffix == ".xlsx":
        from openpyxl import Workbook

        book = Workbook()
        for row in cells:
            book.active.append(row)
        book.save(path)
    elif path.suffix == ".parquet":
        import pyarrow as pa
        import pyarrow.parquet as pq

        pq.write_table(pa.Table.from_pylist(records), path)
    elif path.suffix == ".jsonl":
        save_lines(path, records)
    else:
        save(path, json.dumps(records))
    return path


@st.composite
def shapes(draw):
    """Some albums' stories, and the records of a table that holds them."""

    def pick(*options):
        return draw(st.sampled_from(options))

    names = st.sampled_from([*TRIPS, "7", "12", "Trip 3"])
    albums = draw(st.lists(names, min_size=2, max_size=5, unique=True))
    size = pick(2, 3, 5)
    stories = {
        album: [(f"p{n}_{k}.jpg", f'Then {album}, with "{k}"; we sat.') for k in range(size)]
        for n, album in enumerate(albums)
    }
    owner = pick("album", "Album Name", "story_id", "id", "Event", "Reise")
    photo, text = pick("photo", "File Name", "Bild"), pick("text", "Sentence", "caption", "Satz")
    form = pick("rows", "rows", "rows", "lists", "columns", "whole")
    order, first, step = pick("order", "Position", "Nr", None), pick(0, 1), pick(1, 1, 10)
    is_merged = draw(st.booleans())
    records = []
    for album, told in stories.items():
        photos, texts = map(list, zip(*told, strict=True))
        if form == "rows":
            records += [
                {owner: None if is_merged and k else album, photo: photos[k], text: texts[k]}
                | ({order: step * (first + k)} if order else {})
                for k in range(size)
            ]
        elif form == "columns":
            cells = {f"image{k}": photos[k] for k in range(size)}
            records.append({owner: album, **cells, **{f"text{k}": texts[k] for k in range(size)}})
        else:
            whole = {"photos": ", ".join(photos), "story": " ".join(texts)}
            lists = {"photos": photos, "sentences": texts}
            records.append({owner: album} | (whole if form == "whole" else lists))
    if (order or form != "rows") and not is_merged:
        records = draw(st.permutations(records))
    extras = {"row_no": lambda n: n, "author": lambda n: "AB"[n // 2 % 2], "stars": lambda n: n % 4}
    for name in draw(st.sets(st.sampled_from(sorted(extras)))):
        records = [record | {name: extras[name](n)} for n, record in enumerate(records)]
    return sorted(stories.values()), records


@settings(max_examples=250)
@given(shapes(), st.sampled_from([".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".parquet"]))
def test_a_dataset_in_any_shape_reads_back_the_same_or_is_refused(shape, ending):
    expected, records = shape
    with TemporaryDirectory() as folder:
        path = saved(Path(folder, f"t{ending}"), records)
        try:
            assert content(path) == expected
        except StoryctlError as error:
            assert str(path) in error.message and error.hint
            if "reading is meant" in error.hint:
                assert expected in [content(path, **columns) for columns in offers(error)]
