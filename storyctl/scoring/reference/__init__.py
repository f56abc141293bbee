"""The reference engine: pycocoevalcap's own code and jars, which judge our fast metrics.

Scorers take tokenised text and answer on pycocoevalcap's scale, not times 100. Importing this
package loads neither pycocoevalcap nor Java.
"""

from storyctl.scoring.reference.items import ReferenceScores
from storyctl.scoring.reference.meteor_jar import meteor
from storyctl.scoring.reference.ptb_jar import java_ptb
from storyctl.scoring.reference.python_scorers import bleu, cider, rouge_l
from storyctl.scoring.reference.spice_jar import spice

__all__ = ["ReferenceScores", "bleu", "cider", "java_ptb", "meteor", "rouge_l", "spice"]
