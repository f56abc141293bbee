"""The whole job from Python, on the tiny example dataset: python whole_job.py WORKSPACE"""

import sys

from storyctl.api import compare, extract, load, sample, score, train

workspace = sys.argv[1]

features = extract(workspace=workspace)
print(f"{features.encoded + features.reused} photos are in {features.store.name}.")

training = train(decoder="manager-worker", run="runs/first", steps=20, workspace=workspace)
sample(run=training.run, split="val", output="val.json", workspace=workspace)
print("CIDEr:", score("val.json", metrics=["cider"], workspace=workspace).scores["cider"])

table = compare(["val.json"], metrics=["cider"], controls=["shuffled"], workspace=workspace)
print("Against shuffled stories, p =", table.systems[1].p_values["cider"])

storyteller = load("runs/first", workspace=workspace)
print(storyteller.generate(["data/photos/cat.jpg", "data/photos/coffee.jpg"]).text)
