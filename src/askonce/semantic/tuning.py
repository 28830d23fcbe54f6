"""Every number that shapes a decision of the semantic tier, each with its reason."""

from dataclasses import dataclass


@dataclass(slots=True)
class Tuning:
    # The local judge, which tells content from style.
    sample: int = 2000
    """The judge is fitted to this many of the latest answers. The cost of a fit grows with the cube."""
    growth: float = 1.3
    """It is fitted again when the answers have grown by this factor, so the cost for each stays level."""
    partners: int = 10
    """An answer is paired with those of this many nearest questions. Many more would be other topics."""
    density: tuple[float, float] = (0.75, 0.5)
    """How alike the fifth partner's answer is, beside the first's, in dense traffic and in sparse."""
    sparse: float = 0.5
    """The trials are counted anew when the traffic first lies nearer to dense than this, on that range."""
    partiality: float = 15.0
    """In sparse traffic most partners are on other topics, so their weight falls this fast with distance."""
    confirmed: tuple[float, float] = (0.5, 0.8)
    """In the second fit a partner counts from not at all to fully, over this range of its likeness."""
    directions: int = 128
    """The most directions of content. A help desk needs about one for each topic."""
    ridge: float = 0.6
    """Keeps the fit from memorising rare words. A larger one would blur closely related topics."""
    chance: float = 0.05
    """A direction that the questions foretell less well than this is noise, and is dropped. Twice as much
    would also drop those that tell close topics apart, and the trials cannot show the errors that follow."""
    plain_words: tuple[float, float] = (0.07, 2.0)
    """The weight of plain word overlap, for topics that the fit has not seen, in dense and sparse traffic."""
    alike: tuple[float, float] = (0.72, 0.98)
    """Answers go from unlike to alike over this range, where 1 is as alike as each one's closest matches."""
    closest: int = 3
    """An answer is measured by this many of its closest matches. One alone might be a copy."""
    least_closeness: float = 0.78
    """An answer without close matches is held to this likeness, so that it cannot join just anything."""
    unlike: tuple[float, float] = (0.3, 0.6)
    """A fresh answer fails below this share of the offered ones' likeness, in dense and sparse traffic."""
    outmatched: float = 0.5
    """It also fails if it matches some other stored answer better by this much."""
    wordings: int = 12
    """Or if it contradicts this many wordings. The comparer may misread one, and is too slow for all."""

    # The likeness of questions.
    usual_distance: float = 0.6
    """Encoders that put all texts close together are stretched until two questions lie this far apart."""
    spelling: float = 0.4
    """The weight of spelling beside the embedding. Encoders blur "set up" and "get", and trip on typos."""
    expected: float = 0.5
    """The weight of the answer that is expected from those two, which separates closely related topics."""
    question_ridge: float = 0.3
    """Keeps that expectation from memorising single questions."""

    # Foretelling the answer from the nearest questions.
    neighbours: int = 40
    """Enough to hold the rivals of a topic. The cost of a lookup grows with the square."""
    wider: int = 128
    """This many are asked if all the answers of those must be withheld. Most freely worded answers must."""
    noise: float = 0.1
    """Allows for the same question getting different answers."""
    look_alike: float = 0.1
    """A lone rival with this much of the vote is shown to the guards. A weaker one is not worth it."""
    strictness: tuple[float, float] = (2.0, 7.0)
    """How hard a score falls if the offer's question calls for another answer, with one scope and with many.
    A small scope often has only one of two closely related topics, so no rival's vote gives warning."""
    nearness: float = 3.0
    """How strongly the answer to a nearer question is preferred, since it fits the asker's details best."""
    taken_up: float = 0.7
    """A word may change the answer if this share of the answers repeats it from their question,"""
    beyond_style: float = 0.35
    """or if like answers differ by this share more when only one of their questions has it."""
    least_style: float = 0.04
    """Scripted answers do not differ at all, so their style is taken to differ by this much."""
    own_cost: int = 4
    """A word's effect is measured if this many questions have it. Rarer words share one estimate."""
    cost_ridge: float = 20.0
    """Keeps a word's effect small until about this many pairs show it."""
    related: float = 0.45
    """The effects are measured on the pairs of answers that have at least this likeness."""
    idle: float = 0.03
    """A recurring word is idle if the answers to questions that have it are no more alike than this."""
    recurring: float = 0.02
    """A word or a clause recurs if this share of the sample has it. A rarer one shows too little."""

    # What may be offered to another asker.
    borne_out: float = 0.05
    """A term is borne out if this share of the other answers that say the same has it."""
    named: float = 0.4
    """A name needs this share, and a statement about the asker needs all of them."""
    stated: float = 0.4
    """A word is about the asker wherever it stands, if this share of its uses is in statements about them."""
    foretold: float = 0.1
    """A term that questions foretell less well than this may be a remark that some askers get by chance,"""
    significant: tuple[float, float] = (4.0, 2.5)
    """and so may a term and a clause that they foretell by fewer standard deviations of chance than these."""
    coincidence: float = 0.0003
    """Such a term is borne out only if chance would so seldom give it to this many neighbours."""
    own_words: float = 0.55
    """A clause is the asker's own if more than this share of its information is not borne out,"""
    terse: int = 3
    """and a sentence with no more terms than this is if any of them is not."""
    copy: float = 0.8
    """An answer repeats a sentence if it has this share of the sentence's information."""
    said: float = 0.13
    """The answers that do not repeat it say one of its words if this share of them has the word."""
    added: float = 0.7
    """It is an addition if they do not say this share of it. Less would withhold mere rewordings."""
    unanimous: int = 20
    """Fewer answers than this may all have the same addition by chance."""
    minor: float = 0.25
    """Among those, a part may be such an addition if it makes up less than this share of its answer."""
    everyone: float = 0.9
    """What this share of all answers says is a set phrase, and tells nothing about an asker."""
    echoed: float = 0.3
    """A term is an echo of the prompt if no more than this share of its uses is unprompted,"""
    commonplace: float = 0.1
    """unless this share of all answers has it unprompted."""
    distracting: float = 0.05
    """A figure or name that less than this share of the answers has makes any two questions look alike."""
    smallest_census: int = 250
    """Among fewer answers a rare remark may reach these shares by chance, so they are taken of this many."""

    # The bound.
    confidence: float = 0.9
    """Higher confidence takes more trials before the first hit: 95% takes a third more."""
    cuts: tuple[float, ...] = (0.72, 0.65, 0.59, 0.53, 0.45)
    """The scores from which serving may be certified. Lower down lie more errors that the judge misses."""
    weights: tuple[float, ...] = (0.15, 0.3, 0.3, 0.25, 0.1)
    """Each cut's weight in the joint test. A looser one has more trials, but more often fails."""
    hope: float = 0.28
    """The error rate, as a share of the budget, that the test is quickest to certify."""
    first_period: int = 125
    """After this many trials, and each doubling, a second count starts, so a bad past can be outlived."""
    later_periods: float = 0.1
    """The share of the chance of a false certificate that is kept for those later counts."""

    # Noticing a change.
    longest_run: int = 15
    """One in this many hits is checked at least, which limits the harm when every answer changes at once."""
    first_run: int = 2
    """This many hits may lie between two checks even before the budget can pay for them."""
    short_run: int = 4
    """An answer may have this many hits between checks once the budget can pay for one such run. With 6, a
    change to several answers broke the budget."""
    broken: float = 5.0
    """The detector looks for an error rate of this many budgets."""
    alarm: float = 7.0
    """The log-odds at which it stops the tier: at a budget of 1%, five failed audits in quick succession."""
    known: float = 0.5
    """An answer that is less like each stored one than this is novel. It suspends the expected answer,"""
    settled: int = 6
    """if that one has been given this often. Among rarer topics, novel answers are usual."""
    clearing: int = 30
    """A novel answer may be a fluke, so the doubt about the others ends if this many are unchanged."""
    current: float = 0.55
    """An answer that shares fewer words with the latest one than this share of the usual is not offered."""
    outdated: int = 3
    """After this many answers in a row contradict the stored ones, those are removed."""

    # The model judge.
    judged: float = 0.05
    """The share of passed trials that it is asked about. It is asked about every failed one."""


TUNING = Tuning()
