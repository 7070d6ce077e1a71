"""One data set, written in each of the ways that people keep theirs."""

import json
from typing import NamedTuple

import pandas as pd

from tests.support import encoded, picture, write


class Item(NamedTuple):
    number: int  # its own within the data set
    label: str
    split: str  # train, val, or empty

    @property
    def png(self):
        return encoded(picture(0, self.number))


def put(root, items, pattern):
    """The pattern may use {n}, {label} and {split}; and {i}, which counts within each split."""
    files = []
    for position, item in enumerate(items):
        i = sum(other.split == item.split for other in items[:position])
        files.append(pattern.format(n=item.number, i=i, label=item.label, split=item.split or "train"))
        write(root / files[-1], item.png)
    return pd.DataFrame({"file": files, "label": [i.label for i in items], "split": [i.split for i in items]})


def unlabelled(root, pattern, count=4):
    return put(root, [Item(900 + n, "", "test") for n in range(count)], pattern)


def names(frame, suffix=True):
    return [file.rpartition("/")[2].removesuffix("" if suffix else ".png") for file in frame.file]


def by_split(frame):
    return frame.groupby(frame.split.replace("", "train"))


def class_folders(root, items):
    put(root, items, "{split}/{label}/{n}.png")


def longer_split_names(root, items):
    put(root, items, "Archive (2)/My_{split} set/{label}/{n}.png")
    write(root / "Archive (2)" / "cover.png", Item(999, "", "").png)


def doubled_folders(root, items):
    put(root, items, "seg_{split}/seg_{split}/{label}/{i}.png")
    unlabelled(root, "seg_pred/seg_pred/{i}.png")


def splits_inside_classes(root, items):
    put(root, items, "{label}/{split}/{n}.png")


def unrelated_tables(root, items):
    class_folders(root, items)
    write(root / "diary.csv", "day;note\n3;fermé\n".encode("cp1252"))
    write(root / "classes.csv", "id,name\n0,a\n1,b\n")
    write(root / "train_log.csv", "epoch,accuracy\n" + "".join(f"{n},{50 + n // 3}\n" for n in range(99)))
    write(root / "package.json", "{broken")


def class_folders_with_attributes(root, items):
    frame = put(root, items, "{split}/{label}/{i}.png")
    frame[["file"]].assign(width=12, author=[f"p{i % 2}" for i in range(len(items))]).to_csv(root / "about.csv")


def class_folders_with_lists(root, items):
    for split, part in by_split(put(root, items, "images/{label}/{n}.png")):
        write(root / "meta" / f"{split}.txt", "\n".join(file[len("images/") : -len(".png")] for file in part.file))


def kaggle_same_ids(root, items):
    for split, part in by_split(put(root, items, "{split}/{i}.png")):
        pd.DataFrame({"id": names(part, False), "label": part.label}).to_csv(root / f"{split}Labels.csv", index=False)
    ids = names(unlabelled(root, "test/{i}.png"), False)
    pd.DataFrame({"id": ids, "label": items[0].label}).to_csv(root / "sampleSubmission.csv", index=False)


def kaggle_one_folder(root, items):
    for split, part in by_split(put(root, items, "images/x{n}.png")):
        pd.DataFrame({"image_id": names(part, False), "species": part.label}).to_csv(root / f"{split}.csv", index=False)
    pd.DataFrame({"image_id": names(unlabelled(root, "images/x{n}.png"), False)}).to_csv(root / "test.csv", index=False)


def kaggle_placeholder_labels(root, items):
    put(root, items, "images/x{n}.png").to_csv(root / "train.csv", index=False)
    unlabelled(root, "images/x{n}.png", 9).assign(label=items[0].label).to_csv(root / "test.csv", index=False)


def roboflow_one_hot(root, items):
    for split, part in by_split(put(root, items, "{split}/{n}_png.rf.{n:032x}.png")):
        flags = pd.get_dummies(part.label, dtype=int).assign(Unlabeled=0).rename(columns=" {}".format)
        flags.set_axis(pd.Index(names(part), name="filename")).to_csv(root / split / "_classes.csv")


def hub_metadata(root, items):
    for split, part in by_split(put(root, items, "data/{split}/{i}/image.png")):
        rows = [{"file_name": file.split("/", 2)[2], "label": label, "text": file} for file, label, _ in part.values]
        write(root / "data" / split / "metadata.jsonl", "\n".join(map(json.dumps, rows)))


def tiny_imagenet(root, items):
    put(root, [item for item in items if item.split != "val"], "train/{label}/images/{n}.png")
    val = put(root, [item for item in items if item.split == "val"], "val/images/val_{n}.png")
    lines = [
        f"{name}\t{label}\t{50 + i % 2}\t{60 + i % 3}"
        for i, (name, label) in enumerate(zip(names(val), val.label, strict=True))
    ]
    write(root / "val" / "val_annotations.txt", "\n".join(lines))
    unlabelled(root, "test/images/test_{n}.png")


def pandas_index(root, items):
    frame = put(root, items, "images/{n}.png")
    frame.assign(file=names(frame, False)).rename(columns={"file": "id"}).to_csv(root / "labels.csv")


def pandas_json(root, items):
    orient = ("columns", "records", "split")[len(items) % 3]
    put(root, items, "part{i}/x{n}.png").to_json(root / "labels.json", orient=orient)


def pandas_parquet(root, items):
    put(root, items, "images/{n}.png").to_parquet(root / "labels.parquet")


def is_valid_column(root, items):
    frame = put(root, items, "{n}.png")
    frame.assign(is_valid=frame.pop("split") == "val").to_csv(root / "labels.csv", index=False, sep=";")


def folder_column(root, items):
    frame = put(root, items, "batch{i}/{split}.png")
    parts = frame.file.str.split("/", expand=True)
    frame.assign(file=parts[1], folder=parts[0]).to_csv(root / "labels.tsv", index=False, sep="\t")


def workbook_without_leading_zeros(root, items):
    frame = put(root, items, "images/{n:04}.png").assign(file=[item.number for item in items])
    with pd.ExcelWriter(root / "Labels.xlsx") as book:
        pd.DataFrame({"About": ["Taken in May"]}).to_excel(book, sheet_name="Read me", index=False)
        for split, part in by_split(frame):
            table = part[["file", "label"]].set_axis(["Photo no.", "Class"], axis=1)
            table.to_excel(book, sheet_name=split.title(), index=False, startrow=2, startcol=1)
            book.sheets[split.title()]["A1"] = "My photos"


def table_elsewhere(root, items):
    frame = put(root, items, "images/{n}.png")
    path = write(root / "tables" / "labels.csv", "")
    frame.assign(file=[f"../{file}" for file in frame.file]).to_csv(path, index=False)
    return path


LAYOUTS = [
    class_folders,
    longer_split_names,
    doubled_folders,
    splits_inside_classes,
    unrelated_tables,
    class_folders_with_attributes,
    class_folders_with_lists,
    kaggle_same_ids,
    kaggle_one_folder,
    kaggle_placeholder_labels,
    roboflow_one_hot,
    hub_metadata,
    tiny_imagenet,
    pandas_index,
    pandas_json,
    pandas_parquet,
    is_valid_column,
    folder_column,
    workbook_without_leading_zeros,
    table_elsewhere,
]
