"""The English word lists of faithfulness. A word stands for its regular inflections too."""

TELLING = """
    would could might must may shall cannot ought also even still yet though although however since
    upon onto toward towards across along around behind beside near nearby inside outside outdoors
    beneath underneath atop among amid within without throughout beyond past next last first away
    back ahead apart together alone else instead rather quite almost enough ever never always often
    sometimes soon later early late already finally eventually afterward meanwhile maybe perhaps
    really absolutely especially suddenly well much many several lot plenty bit bunch ton every
    another either neither less least whole entire half rest one none whatever wherever whether like
    oh wow yes okay hello goodbye please thanks till unless despite somehow anyway us
    couple pair

    everyone everybody someone somebody anyone anybody nobody everything something anything nothing
    everywhere somewhere anywhere nowhere people person folks friend family group company guest
    visitor tourist member buddy gang crew local other thing stuff item kind sort type way part
    piece side end edge middle top bottom front corner center background distance direction place
    spot area site location scene scenery setting surroundings view sight world home air ground

    day time moment minute hour while week weekend month year today tonight yesterday tomorrow
    morning afternoon evening season start beginning finish finale stop step turn break pause
    trip visit journey tour outing adventure vacation holiday occasion event activity experience
    gathering celebration festivities destination attraction highlight memory story life chance
    idea plan reason course fact point matter question answer secret surprise luck effort work job
    attention interest detail variety choice success trouble problem mood spirit energy heart mind
    breath eye face hand name word sound noise voice silence weather nature color shape size style
    picture photo photograph image shot camera

    fun joy love happiness excitement pride hope wish dream fear worry wonder awe peace patience
    courage beauty magic glory blast treat pleasure delight smile laugh laughter cheer grin
    good better best great nice fine bad worse worst beautiful pretty lovely gorgeous amazing
    awesome wonderful fantastic incredible perfect special favorite interesting impressive stunning
    happy glad proud sad tired exhausted eager nervous calm quiet loud busy ready sure serious silly
    funny crazy wild strange unusual cute sweet delicious tasty cool warm cold cozy gentle soft hard
    easy simple slow quick fast big huge giant little small tiny long short high low tall wide deep
    close far old new young full bright real true right wrong different own worth hungry brave
    grand fancy fresh free safe lucky important famous colorful dear large dark light sunny annual

    be been get got gotten go went gone goes come came make made take took taken give gave given
    see saw seen look watch notice find found know knew known think thought feel felt seem want need
    try decide choose chose let keep kept put set bring brought begin began begun leave left stay
    wait arrive return head reach pass move follow lead led meet met join gather spend spent enjoy
    relax remember forget forgot miss say said tell told ask call talk chat hear heard listen show
    shown help share use check explore discover admire celebrate pose stand stood sit sat walk
    wander hold held catch caught fill open happen become became appear continue manage learn
    believe expect imagine promise agree mean meant care deserve earn welcome greet settle prepare
    pick grow grew grown fall fell rise rose hang hung wear wore worn live linger capture play
    display perform carry cover lay lie laid speak spoke buy bought lose lost hide hid travel stare
    stroll draw drew drawn line
"""
"""Words of telling, which any story may use: they claim nothing that a photo could refute."""

NAMING = """
    restaurant hotel museum church school hospital airport station stadium zoo market shop bar cafe
    kitchen bedroom bathroom office garden backyard farm park beach lake river ocean mountain forest
    desert island city village street bridge castle tower house barn pool harbor cemetery theater
    wedding birthday graduation funeral parade concert festival carnival party picnic race marathon
    game match ceremony conference protest reunion anniversary barbecue fireworks sunset sunrise
    night rain snow storm fog winter summer autumn dinner lunch breakfast dessert cake pizza
    sandwich coffee beer wine fruit banana bread soup trophy medal prize winner gift balloon candle
    flag sign ticket book phone laptop television guitar drum ball kite toy umbrella bag bottle cup
    knife clock mirror lamp table chair bench bed couch door window fence wall stairs roof tent
    car bus train boat plane truck bicycle motorcycle skateboard dog cat horse bird fish cow bear
    elephant butterfly tree flower grass rock sand water fire cloud moon statue painting fountain
    hat shirt dress jacket shoes glasses helmet costume hair beard man woman boy girl baby child
    bride soldier doctor teacher chef singer band police player coach crowd wooden metal brick
    striped snowy swim dance sing eat drink cook bake sleep ride drive fly climb jump run ski surf
    hike sail kiss throw kick read paint cut dig shoot win won marry cry baseball tennis soccer
    men women kid children apartment memorial business tire leaves manager
"""
"""Examples of words that name something. Unlisted words are weighed by their likeness to these."""

RELATIVES = """
    mother mom mum mommy mama; father dad daddy papa; parent; sister; brother; sibling; son;
    daughter; wife wives; husband; grandmother grandma granny nana; grandfather grandpa granddad;
    grandparent; grandson; granddaughter; grandchild grandchildren grandkid; aunt auntie; uncle;
    cousin; niece; nephew; girlfriend; boyfriend; fiance fiancé fiancee fiancée; twin
"""
"""Groups of synonyms. Only its own group supports a relative: a woman need not be a mother."""

ATTRIBUTES = """
    red; orange; yellow; green; blue; purple violet; pink; brown tan; black; white; gray grey;
    two 2 pair couple; three 3 trio; four 4; five 5; six 6; seven 7; eight 8; nine 9; ten 10
"""
"""Colours and numbers, in groups of synonyms. Their nearest words are their rivals."""
