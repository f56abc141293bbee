"""One small dataset, written in each layout as its publishers describe it."""

import csv
import io
import json

from PIL import Image

SPLITS = ("train",) * 4 + ("val",) * 2 + ("test",) * 2
THINGS = ("kite", "boat", "horse", "cake", "tent", "train", "lamp", "bridge")
ALBUMS = range(len(SPLITS))


def sentence(album, place):
    return f"We saw a {('red', 'green', 'blue')[place]} {THINGS[album]}, and smiled."


def name(album, place=0):
    return f"{album + 1}{place}.jpg"


def pixels(album, place=0):
    image = Image.new("RGB", (8, 8), (30 * album, 100 * place, 7))
    image.save(content := io.BytesIO(), "JPEG")
    return content.getvalue()


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def save_photos(folder, albums=ALBUMS, places=1):
    for album in albums:
        for place in range(places):
            save(folder / name(album, place), pixels(album, place))


def save_csv(path, rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return save(path, text.getvalue())


def save_lines(path, records):
    return save(path, "".join(json.dumps(record) + "\n" for record in records))


def albums_in(split):
    return [album for album in ALBUMS if SPLITS[album] == split]


def _sheet_rows():
    yield "Album", "Order", "Photo", "Sentence", "Split"
    for place in (2, 0, 1):
        for a in ALBUMS:
            yield THINGS[a], place + 1, name(a, place), sentence(a, place), SPLITS[a].title()


def spreadsheet(root):
    save_photos(root / "photos/2024/summer", places=3)
    save(root / "README.txt", "Our summer.")
    return save_csv(root / "Our stories.csv", [("Summer",), (), *_sheet_rows()], delimiter=";")


def workbook(root):
    from openpyxl import Workbook

    save_photos(root / "photos", places=3)
    book = Workbook()
    for row in _sheet_rows():
        book.active.append(row)
    book.save(root / "stories.xlsx")
    return root / "stories.xlsx"


def imagefolder(root):
    """Each split has its own 0.jpg."""
    for split, folder in (("train", "train"), ("val", "validation"), ("test", "test")):
        rows = [(f"{n}.jpg", sentence(a, 0)) for n, a in enumerate(albums_in(split))]
        for number, album in enumerate(albums_in(split)):
            save(root / folder / f"{number}.jpg", pixels(album))
        if split == "val":
            save_csv(root / folder / "metadata.csv", [("file_name", "en"), *rows])
        else:
            lines = [{"file_name": file, "en": text} for file, text in rows]
            save_lines(root / folder / "metadata.jsonl", lines)


def imagefolder_of_stories(root):
    for split in ("train", "val", "test"):
        save_photos(root / split, albums_in(split), places=3)
        lines = [
            {
                "file_names": [name(album, place) for place in range(3)],
                "text": " ".join(sentence(album, place) for place in range(3)),
            }
            for album in albums_in(split)
        ]
        save_lines(root / split / "metadata.jsonl", lines)


def parquet(root):
    import pyarrow as pa
    import pyarrow.parquet as pq

    shards = {"train-00000-of-00002": [0, 1], "train-00001-of-00002": [2, 3]}
    shards |= {"validation-00000-of-00001": [4, 5], "test-00000-of-00001": [6, 7]}
    (root / "data").mkdir(parents=True)
    for shard, albums in shards.items():
        rows = [
            {"image": {"bytes": pixels(a), "path": "photo.jpg"}, "caption": sentence(a, 0)}
            for a in albums
        ]
        pq.write_table(pa.Table.from_pylist(rows), root / "data" / f"{shard}.parquet")


def karpathy(root):
    save_photos(root / "val2014")
    images = [
        {
            "filepath": "val2014",
            "filename": name(album),
            "imgid": album,
            "cocoid": 500 + album,
            "sentids": [album],
            "split": "restval" if album == 0 else SPLITS[album],
            "sentences": [{"raw": sentence(album, 0), "tokens": ["we"], "sentid": album}],
        }
        for album in ALBUMS
    ]
    return save(root / "dataset_coco.json", json.dumps({"images": images, "dataset": "coco"}))


def flickr_tokens(root):
    save_photos(root / "Flicker8k_Dataset")
    texts = root / "Flickr8k_text"
    for split, called in (("train", "train"), ("val", "dev"), ("test", "test")):
        listed = "".join(f"{name(album)}\n" for album in albums_in(split))
        save(texts / f"Flickr_8k.{called}Images.txt", listed)
    lines = "".join(f"{name(album)}#0\t{sentence(album, 0)}\n" for album in ALBUMS)
    save(texts / "Flickr8k.lemma.token.txt", lines.replace("saw", "see"))
    save(texts / "ExpertAnnotations.txt", "10.jpg\t20.jpg#0\t1\t1\t2\n20.jpg\t10.jpg#0\t1\t3\t2\n")
    return save(texts / "Flickr8k.token.txt", lines)


def writing_prompts(root):
    """Shots have the same names in every film."""
    header = ["story_id", "scene_full_id", "split", "char0", "char0_url", "story"]
    header += [f"{kind}{place}" for kind in ("link", "text") for place in range(10)]
    rows = []
    for album in ALBUMS:
        paths = [f"film{album}/shot_{place}.jpg" for place in range(3)]
        for place, path in enumerate(paths):
            save(root / "images" / path, pixels(album, place))
        links = [f"https://photos.invalid/vwp/{path}" for path in paths] + [""] * 7
        texts = [sentence(album, place) for place in range(3)]
        start = [f"s{album}", f"scene{album}", SPLITS[album], "Ann", "https://photos.invalid/a.jpg"]
        rows.append([*start, " ".join(texts), *links, *texts, *["{}"] * 7])
    return save_csv(root / "vwp.csv", [header, *rows])


def docci(root):
    save_photos(root / "images")
    save_lines(root / "docci_metadata.jsonlines", [{"example_id": n, "cluster": 1} for n in "ab"])
    lines = [
        {
            "example_id": f"{SPLITS[album]}_{album}",
            "split": SPLITS[album],
            "image_file": name(album),
            "description": sentence(album, 0),
        }
        for album in ALBUMS
    ]
    return save_lines(root / "docci_descriptions.jsonlines", lines)


def descriptions_in_isolation(root):
    for split in ("train", "val", "test"):
        save_photos(root / "images" / split, albums_in(split))
        annotations = [
            {
                "album_id": str(album),
                "photo_flickr_id": name(album).removesuffix(".jpg"),
                "photo_order_in_story": 3,
                "worker_id": "W",
                "tier": "descriptions-in-isolation",
                "original_text": "Something else.",
                "text": sentence(album, 0),
            }
            for album in albums_in(split)
        ]
        document = {"images": [], "albums": [], "annotations": [[one] for one in annotations]}
        save(root / f"dii/{split}.description-in-isolation.json", json.dumps(document))


def plain_lines(root):
    save_photos(root / "a/b")
    lines = [{"image": name(a), "text": sentence(a, 0), "split": SPLITS[a]} for a in ALBUMS]
    return save_lines(root / "captions.jsonl", lines)


PHOTOS_A_STORY = {
    **dict.fromkeys((spreadsheet, workbook, imagefolder_of_stories, writing_prompts), 3),
    **dict.fromkeys((imagefolder, parquet, karpathy, flickr_tokens, docci, plain_lines), 1),
    descriptions_in_isolation: 1,
}
"""Each writer returns the table's file, where one holds the whole dataset."""
