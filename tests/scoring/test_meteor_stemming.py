import random
import shutil
import zipfile

import pytest

from storyctl.scoring.java import METEOR_JAR, java_job, packaged
from storyctl.scoring.meteor.words import stem

JUDGE = """
import java.nio.file.*;

public class Judge {
    public static void main(String[] files) throws Exception {
        var stemmer = new org.tartarus.snowball.ext.englishStemmer();
        var stems = new StringBuilder();
        for (String word : Files.readAllLines(Path.of(files[0]))) {
            stemmer.setCurrent(word);
            stemmer.stem();
            stems.append(stemmer.getCurrent()).append('\\n');
        }
        System.out.print(stems);
    }
}
"""
PIECES = (
    "a e i o u y y Y b l s t w x A é ' 's s ed ing ly eed ies ied sses at bl iz tt ll li ogi ion "
    "al ate ative ness ful ement ation izer iti ous ive ic gener commun arsen sky inning succeed"
)


@pytest.mark.parametrize(
    ("word", "expected"), [("evening", "even"), ("university", "univers"), ("added", "ad")]
)
def test_the_rules_are_those_before_snowball_3(word, expected):
    assert stem(word) == expected


@pytest.mark.skipif(not shutil.which("javac"), reason="calling the jar's stemmer needs a JDK")
def test_listed_and_generated_words_get_the_jars_stems(real_java):
    jar = packaged(METEOR_JAR)
    with zipfile.ZipFile(jar) as archive:
        listed = archive.read("synonym/english.synsets").decode().splitlines()[::2]
        listed += archive.read("synonym/english.exceptions").decode().split()
    generator, pieces = random.Random(0), PIECES.split()
    made = ["".join(generator.choices(pieces, k=generator.randint(1, 5))) for _ in range(100_000)]
    words = sorted({*listed, *made})
    with java_job("The stemmer", timeout=120) as job:
        files = job.write_lines("Judge.java", [JUDGE]), job.write_lines("words", words)
        stems = job.run("-cp", jar, *files).splitlines()
    assert len(words) > 200_000
    assert [pair for pair in zip(words, stems, strict=True) if stem(pair[0]) != pair[1]] == []
