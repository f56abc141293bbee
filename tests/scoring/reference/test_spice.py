import shutil
import subprocess
import zipfile

import pytest

from storyctl.errors import StoryctlError
from storyctl.scoring.java import PTB_JAR, SPICE_JAR, packaged
from storyctl.scoring.reference import CORENLP_JARS, spice

# Takes the place of the one class that needs CoreNLP's models: every word is an object.
WORD_PARSER = """
package edu.anu.spice;

import edu.cmu.meteor.aligner.SynonymDictionary;
import java.net.URL;
import java.util.*;

public class SpiceParser {
    private final SynonymDictionary synonyms;

    public SpiceParser(String cache, int threads, Boolean merge) throws Exception {
        String stem = edu.cmu.meteor.util.Constants.DEFAULT_SYN_DIR_URL + "/english.";
        synonyms = new SynonymDictionary(
            new URL(stem + "exceptions"), new URL(stem + "synsets"), new URL(stem + "relations"));
    }

    public List<SceneGraph> parseCaptions(List<String> texts) {
        return parseCaptions(texts, Collections.nCopies(texts.size(), 1));
    }

    public List<SceneGraph> parseCaptions(List<String> texts, List<Integer> counts) {
        List<SceneGraph> graphs = new ArrayList<>();
        Iterator<String> remaining = texts.iterator();
        for (int count : counts) {
            SceneGraph graph = new SceneGraph(synonyms);
            for (int i = 0; i < count; i++)
                for (String word : remaining.next().split(" "))
                    if (!word.isEmpty()) graph.addObject(word);
            graphs.add(graph);
        }
        return graphs;
    }
}
"""


@pytest.fixture
def corenlp(tmp_path):
    """A folder of empty jars under CoreNLP's names."""
    folder = tmp_path / "core nlp"
    folder.mkdir()
    for name in CORENLP_JARS:
        zipfile.ZipFile(folder / name, "w").close()
    return folder


def test_the_real_jar_scores_the_graphs_of_a_stand_in_parser(
    real_java, corenlp, tmp_path, monkeypatch, capfd
):
    if not shutil.which("javac"):
        pytest.skip("compiling the stand-in parser needs javac")
    source = tmp_path / "SpiceParser.java"
    source.write_text(WORD_PARSER)
    compile_it = ["javac", "-cp", packaged(SPICE_JAR), "-sourcepath", tmp_path, source]
    subprocess.run(compile_it, check=True, capture_output=True)
    with zipfile.ZipFile(corenlp / CORENLP_JARS[0], "w") as jar:
        jar.write(source.with_suffix(".class"), "edu/anu/spice/SpiceParser.class")
    # SPICE's graphs use collection classes that the older CoreNLP has too.
    shutil.copyfile(packaged(PTB_JAR), corenlp / CORENLP_JARS[1])
    monkeypatch.setenv("_JAVA_OPTIONS", "-Duser.language=de -Duser.country=DE")

    hyps = ["dog\ngrass", "", "sofa|||café"]
    refs = [["dog moon", "river\u2028tree"], ["dog"], ["couch café"]]
    scores = spice(hyps, refs, corenlp=corenlp, timeout=120)

    # Precision 1/2 and recall 1/4; nothing; a synonym and an exact match.
    assert scores.per_item == pytest.approx([1 / 3, 0, 1])
    assert scores.corpus == pytest.approx(4 / 9)
    assert capfd.readouterr() == ("", "")


def test_the_real_jar_names_the_class_that_wrong_jars_lack(real_java, corenlp):
    with pytest.raises(StoryctlError, match=r"edu.stanford.nlp"):
        spice(["a dog"], [["a dog"]], corenlp=corenlp, timeout=120)


def test_missing_jars_are_named_with_their_source(corenlp):
    (corenlp / CORENLP_JARS[1]).unlink()
    with pytest.raises(
        StoryctlError, match=r"no stanford-corenlp-3\.6\.0-models\.jar in"
    ) as caught:
        spice(["a dog"], [["a dog"]], corenlp=corenlp, timeout=1)
    assert "stanford-corenlp-full-2015-12-09.zip" in caught.value.hint


def test_old_java_runs_the_jars_own_main_and_results_are_matched_by_id(fake_java, corenlp):
    results = (
        '[{"image_id": 1, "scores": {"All": {"f": 0}}},'
        ' {"image_id": 0, "scores": {"All": {"f": 0.5}}}]'
    )
    fake_java(
        f"""case "$*" in
        *-version) echo 'java version "1.8.0"' >&2 ;;
        *edu.anu.spice.SpiceScorer*) echo '{results}' > scores.json ;;
        esac"""
    )
    assert spice(["a", "b"], [["a"], ["c"]], corenlp=corenlp, timeout=60).per_item == [0.5, 0]


def test_a_new_java_without_a_compiler_is_refused_before_any_parsing(fake_java, corenlp):
    fake_java("echo 'openjdk version \"21.0.1\"' >&2; echo java.base@21")
    with pytest.raises(StoryctlError, match="On Java 21, SPICE needs a full JDK"):
        spice(["a"], [["a"]], corenlp=corenlp, timeout=60)
