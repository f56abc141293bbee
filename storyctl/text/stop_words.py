"""English function words: those of NLTK's list of stop words, in VIST's tokens."""

_BY_KIND = {
    "pronouns": "i me my myself we our ours ourselves you your yours yourself yourselves he him "
    "his himself she her hers herself it its itself they them their theirs themselves",
    "questions": "what which who whom when where why how",
    "determiners": "a an the this that these those all any both each few more most other some such "
    "no own same",
    "auxiliaries": "am is are was were be been being have has had having do does did doing can "
    "will should",
    "conjunctions": "and but if or because as until while nor so than",
    "prepositions": "of at by for with about against between into through during before after "
    "above below to from up down in out on off over under",
    "adverbs": "again further then once here there not only too very just now",
    "clitics": "'s 'd 'll 'm 're 've n't ca wo s t d ll m o re ve y ma",
    "negated": "don ain aren couldn didn doesn hadn hasn haven isn mightn mustn needn shan shouldn "
    "wasn weren won wouldn",
}
STOP_WORDS = frozenset(word for words in _BY_KIND.values() for word in words.split())
