"""Help desks, model-written, whose questions and answers are worded anew at each draw.

`{a|b}` stands for either. Several intents are near neighbours whose answers differ only in a figure, a name
or a yes/no.
"""

# ruff: noqa: E501

import json
import random
import re
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Protocol

import numpy as np

from askonce.semantic.encoders.interface import Encoder, Vectors

_CHOICE = re.compile(r"\{([^{}]*)\}")

# intent: (questions, answer)
RAIL = {
    "bike": (
        "{can I|may I|am I allowed to|is it possible to} {bring|take|carry} {my|a} {bike|bicycle|cycle} "
        "{on the train|on board|with me}|{what are the rules|is there space|do I need a booking} for {bikes|bicycles}",
        "{Bicycles travel free|There is no charge for bikes|Your bike rides for free}, {but|though} {you must "
        "reserve a rack|a rack has to be booked}. {Racks are in coach F|You will find the racks in coach F}.",
    ),
    "dog": (
        "{can I|may I|am I allowed to} {bring|take|travel with} {my|a} {dog|puppy|pet|cat} {on the train|on board|}"
        "|{are|do you allow} {dogs|pets|animals} {on trains|in the carriage|aboard}",
        "{Up to 2 pets may come along|You can travel with 2 pets}, {on a lead or in a carrier|leashed or in a "
        "carrier}. {Animals must stay off the seats|Please keep animals off the seats}.",
    ),
    "late_refund": (
        "my train {was late|was delayed|arrived late|ran late}, {can I get money back|do I get compensation|how do "
        "I claim}|how {do I|can I} {claim|get|request} {compensation|money back} for a {delay|late train}",
        "{Delays over 30 minutes earn half the fare back|You get half the fare back after a delay of 30 minutes}. "
        "{Claim under Journeys within 28 days|File the claim in Journeys, within 28 days}.",
    ),
    "cancel": (
        "{how do I|can I|I want to|I need to} {cancel|return|refund} {my|an unused|a} {ticket|booking|reservation}"
        "|I {cannot travel|am not travelling} any more, {can I cancel|what happens to my ticket}",
        "{Open the booking and choose Cancel|Choose Cancel on the booking}. {We keep a 10 pound fee|A fee of 10 "
        "pounds is kept}, and {the rest returns to your card|your card is credited with the rest}.",
    ),
    "change": (
        "{how do I|can I|I want to|I need to} {change|move|rebook|switch} my {ticket|booking|journey|trip} "
        "{to another day|to a later train|to a different time|}",
        "{Pick Amend on your trip|Use Amend on the trip} {until departure|any time before departure}. {You pay "
        "only the difference in fare|Only the fare difference is charged}.",
    ),
    "lost": (
        "I {left|lost|forgot} my {bag|umbrella|coat|laptop|suitcase|wallet} {on the train|on board|at the station}"
        "|{where is|how do I contact|how do I reach} {lost property|lost and found}",
        "{Found items go to the lost property office in York|The lost property office in York holds found items}. "
        "{Describe yours on the online form|Fill in the online form with a description}.",
    ),
    "wifi": (
        "{is there|do you have|do trains have|can I get} {wifi|internet|wireless internet} {on board|on the train|}"
        "|how {do I|can I} {connect to|use|join} the {wifi|internet|onboard network}",
        "{Join the network RailNet|Connect to RailNet} and {accept the terms|agree to the terms}. {No password is "
        "needed|It needs no password}, {but streaming is blocked|although streaming is blocked}.",
    ),
    "food": (
        "{can I|where can I|is it possible to} {buy|get|order} {food|a snack|coffee|lunch|drinks} {on board|on the "
        "train}|{is there|do you have} a {buffet|cafe|dining car|trolley}",
        "{The cafe in the middle of the train sells snacks and hot drinks|Snacks and hot drinks are sold at the "
        "cafe, mid-train}. {It takes cards only|Payment is by card only}.",
    ),
    "wheelchair": (
        "{I use a wheelchair|I am disabled|I have reduced mobility}, {can I get help|who helps me board|is there a "
        "ramp}|how {do I|can I} {book|request|arrange} {assistance|a ramp|wheelchair help}",
        "{Book Passenger Assist 2 hours ahead|Request Passenger Assist at least 2 hours ahead}. {Staff will meet "
        "you with a ramp|A member of staff brings a ramp}.",
    ),
    "luggage": (
        "how {much luggage|many bags|many suitcases} {can I|may I} {bring|take|carry}|{what is|is there} "
        "{the|a} {luggage|baggage} {limit|allowance}",
        "{Each passenger may carry 3 pieces|The allowance is 3 pieces each}, {none longer than 90 cm|up to 90 cm "
        "long}. {Stow large cases by the doors|Large cases go by the doors}.",
    ),
    "child_discount": (
        "{is there|do you have|what is} {a|the} {discount|reduction|cheaper fare} for {children|kids|a child}"
        "|how much {do children|do kids|does a child} pay",
        "{The discount is 50 percent|You save 50 percent} on {standard fares|a standard fare}. {Show proof of age "
        "to the conductor|The conductor may ask for proof of age}.",
    ),
    "senior_discount": (
        "{is there|do you have|what is} {a|the} {discount|reduction|cheaper fare} for {seniors|pensioners|retired "
        "people}|how much {do seniors|do pensioners|does a pensioner} pay",
        "{The discount is 30 percent|You save 30 percent} on {standard fares|a standard fare}. {Show proof of age "
        "to the conductor|The conductor may ask for proof of age}.",
    ),
    "pay_card": (
        "{can I|may I|is it possible to} pay {by|with a|using a} {card|credit card|debit card} {on board|on the "
        "train}|{does the conductor|do you} {take|accept} {cards|credit cards}",
        "Yes, {that is how conductors are set up|that is the rule on every route}. {Buying ahead is cheaper|It is "
        "cheaper to buy ahead}.",
    ),
    "pay_cash": (
        "{can I|may I|is it possible to} pay {in cash|with cash|with coins|with notes} {on board|on the train}"
        "|{does the conductor|do you} {take|accept} {cash|coins|banknotes}",
        "No, {that is how conductors are set up|that is the rule on every route}. {Buying ahead is cheaper|It is "
        "cheaper to buy ahead}.",
    ),
    "complaint": (
        "{who|which person} {handles|deals with|takes|reads} {complaints|a complaint|my complaint}|{I want to|how "
        "do I|where can I} {complain|make a complaint} {about staff|about the service|}",
        "{Please write to Marta at head office|Send a letter to Marta at head office}. {Replies take about a "
        "week|Expect a reply in about a week}.",
    ),
    "group_travel": (
        "{who|which person} {handles|deals with|arranges} {group bookings|school trips|group travel}|{I want to|how "
        "do I|where can I} {book|reserve} for {a group|a school class|a large party}",
        "{Please write to Owen at head office|Send a letter to Owen at head office}. {Replies take about a "
        "week|Expect a reply in about a week}.",
    ),
}

CLINIC = {
    "book": (
        "{怎么|如何|在哪里|怎样才能}{预约|挂|约}{门诊|专家号|医生|普通号}|我{想|要|打算}{挂号|预约看病|约个医生}",
        "{请在小程序首页点击预约挂号|打开小程序，选择预约挂号}，{再选科室和医生|然后挑选科室与医生}。{号源提前7天放出|可以提前7天预约}。",
    ),
    "cancel": (
        "{怎么|如何|在哪里}{取消|退掉|撤销}{预约|挂的号|门诊预约}|{去不了了|临时有事}，{号能退吗|想退号|预约怎么办}",
        "{进入我的预约点退号|在我的预约里选择退号}即可。{挂号费原路退回|费用会按原支付方式退回}。",
    ),
    "report": (
        "{怎么|如何|在哪里|去哪}{查|看|下载|拿}{化验单|检查报告|验血结果|化验结果}",
        "{报告出来后会短信通知|结果出来会发短信}，{可在检验查询中查看|到检验查询页面就能看到}。{纸质版请用自助机打印|自助机可以打印纸质版}。",
    ),
    "parking": (
        "{医院|你们那里|门诊楼}{有没有|有}{停车场|车位|地方停车}|{开车去|自驾过去}{停哪里|怎么停车|车放哪}",
        "{地下车库从东门进入|请从东门进地下车库}。{就诊患者凭挂号单免费|出示挂号单可免停车费}。",
    ),
    "insurance": (
        "{能不能|可以|是否能}{用|刷}{医保|社保卡|医保卡}{报销|结算|付钱|}|{医保|社保}{怎么|如何}{报销|结算}",
        "{缴费时出示医保电子凭证|结算时请出示医保电子凭证}，{报销部分直接扣除|可报销的金额当场抵扣}。{异地患者需先备案|外地参保要先办备案}。",
    ),
    "invoice": (
        "{怎么|如何|在哪里}{开|补开|下载|打印}{发票|收据|电子票据}|我{想|需要}{要发票|开票|补一张发票}",
        "{电子票据在缴费记录里下载|打开缴费记录即可下载电子票据}，{与纸质发票效力相同|效力和纸质发票一样}。",
    ),
    "visiting": (
        "{什么时候|几点|哪个时间段}{可以|能|允许}{探视|看望病人|探病|去病房看人}|{住院部|病房}的{探视|探望}{时间|规定}",
        "{病房每天下午开放探视|探视安排在每天下午}，{每床限2人|一次最多2人}。{请在护士站登记|进入前要到护士站登记}。",
    ),
    "fasting": (
        "{抽血|验血|体检}{前|之前}{要空腹吗|能吃早饭吗|可以吃东西吗|需要禁食吗}",
        "{请空腹8小时以上|需要禁食至少8小时}，{可以少量喝水|少量白水没有影响}。",
    ),
    "fee_general": (
        "{普通号|普通门诊|普通医生}{多少钱|怎么收费|挂号费是多少|的价格|要花多少}",
        "{挂号费是20元|收费为20元}，{不含检查和药费|检查与药品另算}。",
    ),
    "fee_expert": (
        "{专家号|专家门诊|主任医师}{多少钱|怎么收费|挂号费是多少|的价格|要花多少}",
        "{挂号费是80元|收费为80元}，{不含检查和药费|检查与药品另算}。",
    ),
    "records": (
        "{怎么|如何|在哪里|去哪}{复印|调取|申请|邮寄}{病历|住院病案|出院记录}",
        "{请带身份证到病案室办理|病案室凭身份证受理}，{也可以申请快递到家|还能选择快递寄送}。",
    ),
    "refill": (
        "{药吃完了|慢性病的药没了|药快没了}{怎么续|如何再开|能网上开吗|怎么办}|{怎么|如何}{续方|线上开药|复诊配药}",
        "{互联网医院可以复诊续方|请到互联网医院申请续方}，{药师审核后配送上门|经药师审核就会送药到家}。",
    ),
}

_FRAMES = {
    "rail": "{||||hi, |hello, |quick question: |sorry, |for my next trip, }@{|?|?| please|, thanks}",
    "clinic": "{||||你好，|请问|想问下|麻烦问一下，}@{|？|？|，谢谢|呀}",
}
_MANNERS = {
    "rail": "{|||Sure. |Good question. }@{||| Have a pleasant journey.| Anything else?}",
    "clinic": "{|||您好！|好的。}@{|||祝您早日康复。|还有别的问题吗？}",
}


def spin(pattern: str, rng: random.Random) -> str:
    pattern = f"{{{pattern}}}"
    while _CHOICE.search(pattern):
        pattern = _CHOICE.sub(lambda found: rng.choice(found[1].split("|")), pattern)
    return " ".join(pattern.split())


class Faq(Protocol):
    """Distinct questions in random order, each with its intent, and a model that answers by intent."""

    questions: list[tuple[str, str]]

    def answer(self, intent: str) -> str: ...


class Written:
    def __init__(self, name: str, rng: random.Random, draws: int = 3000) -> None:
        self._intents, self._manner, self._rng = {"rail": RAIL, "clinic": CLINIC}[name], _MANNERS[name], rng
        drawn = rng.choices(list(self._intents), k=draws)
        asked = {spin(_FRAMES[name], rng).replace("@", spin(self._intents[i][0], rng)): i for i in drawn}
        self.questions = list(asked.items())

    def answer(self, intent: str) -> str:
        return spin(self._manner, self._rng).replace("@", spin(self._intents[intent][1], self._rng))


class Folder:
    """questions.jsonl has `text` and `intent`; answers.json has a list of wordings for each intent."""

    def __init__(self, folder: Path, rng: random.Random) -> None:
        rows = map(json.loads, (folder / "questions.jsonl").read_text(encoding="utf-8").splitlines())
        self.questions = [(row["text"], row["intent"]) for row in rows]
        self._wordings, self._rng = json.loads((folder / "answers.json").read_text(encoding="utf-8")), rng
        rng.shuffle(self.questions)

    def answer(self, intent: str) -> str:
        return self._rng.choice(self._wordings[intent])


_THINGS = """printer router kettle bicycle mattress camera laptop tablet monitor doorbell thermostat blender
    toaster freezer dishwasher lawnmower projector speaker keyboard headset treadmill sofa wardrobe tent kayak
    guitar piano telescope microscope aquarium greenhouse scooter stroller helmet backpack suitcase wristwatch
    lamp heater fan oven microwave drill ladder hammock barbecue skateboard surfboard drone scanner"""
_TASKS = {
    "clean": "{Wipe|Rub} the @ with {a damp|a moist} cloth and a little %",
    "repair": "{Bring|Take} the @ to our workshop beside the % stall",
    "return": "{Pack|Box} the @ and {hand|give} it to the courier at the % counter",
    "insure": "The @ is covered under the % policy, which you {buy|add} at checkout",
    "recycle": "{Leave|Drop} the old @ in the container behind the % shed",
    "assemble": "{Follow|Use} the leaflet with the % symbol that {came|comes} with the @",
    "rent": "The @ {can be|may be} hired by the week from the % desk",
    "store": "Keep the @ {dry|away from damp}, wrapped in a % cover",
    "sell": "List the used @ on our marketplace under the % heading",
    "register": "{Enter|Type} the serial of the @ on the % form",
    "paint": "Give the @ a coat of primer and then {use|apply} % enamel",
    "ship": "We {send|carry} the @ abroad in a padded % crate",
}
_WORDS = """amber birch cedar copper coral cotton ginger granite hazel indigo ivory jasmine lavender lemon linen
    maple marble mint olive pearl pepper pine quartz saffron silver slate velvet walnut willow zinc"""
_WAYS_TO_ASK = (
    "How do I {} my {}?",
    "What is the best way to {} a {}?",
    "I need to {} my {}, can you help?",
    "Could you tell me how to {} the {}",
    "I'd like to {} a {}. What should I do?",
    "how to {} {}",
    "Any advice on how I can {} my {}?",
)


class LongTail:
    """600 topics, each asked in one to five ways and answered in one sentence.

    With `brands` it is a catalogue: each brand has all those topics, and an answer that differs in one word
    and does not name the brand.
    """

    def __init__(self, rng: random.Random, brands: Sequence[str] = ("",)) -> None:
        self._rng, self._answers = rng, {}
        self.questions = []
        for brand, thing in product(brands, _THINGS.split()):
            named = f"{brand} {thing}".strip()
            for task, answer in _TASKS.items():
                topic = f"{task} {named}"
                self._answers[topic] = answer.replace("@", thing).replace("%", rng.choice(_WORDS.split()))
                ways = rng.sample(_WAYS_TO_ASK, rng.randint(1, 5))
                self.questions += [(way.format(task, named), topic) for way in ways]
        rng.shuffle(self.questions)

    def answer(self, intent: str) -> str:
        return f"{spin(self._answers[intent], self._rng)}."


class CachingEncoder:
    """Encodes each text once, however many runs ask for it."""

    def __init__(self, encoder: Encoder) -> None:
        self.name, self.dimensions, self.readable = encoder.name, encoder.dimensions, encoder.readable
        self._encoder = encoder
        self._known: dict[str, Vectors] = {}

    def encode(self, texts: Sequence[str]) -> Vectors:
        if new := [text for text in dict.fromkeys(texts) if text not in self._known]:
            self._known.update(zip(new, self._encoder.encode(new), strict=True))
        return np.array([self._known[text] for text in texts])
