"""Gates: what a site shows in place of its page, or over it, until the visitor agrees, signs in or waits.

Class names are often generated, so a gate is known by what it says and by its controls. Many real pages
also mention a minimum age or carry a cookie notice, so a page counts as a gate only if most of its text is
the gate's.
"""

import re
from dataclasses import dataclass
from itertools import islice

from bs4 import BeautifulSoup, Tag

_GATE_SHARE = 0.6
_LONGEST_GATE = 6000
_BRIEF = 200
_SHORTEST_PROMPT = 20
_LOGO = 25
"""Fewer characters than this beside a gate are the site's name, not its page."""
_SENTENCE_END = re.compile(r"\n|(?<=[.!?]) |(?<=[\u3002\uff01\uff1f])")
_PRICE = re.compile(r"[$€£¥₹] ?\d|\d ?(€|zł|kr\b|円|USD|EUR|CHF)")
_COURTESY = re.compile(
    r"\b(welcome|sorry|apolog|please|thank|continue|proceed|contact|support|try again|(this|our|the) (web)?site"
    r"|terms|learn more|find out more|willkommen|bitte|bienven|veuillez|merci|désolé|por favor|gracias|benvenut)"
    r"|©|powered by|^\W*(yes|no|ok|enter|exit|leave|ja|nein|oui|non|s[ií])\W*$",
    re.I,
)
"""Said by gates of every kind, and about no product."""


@dataclass(frozen=True)
class _Gate:
    """One kind of gate. In its patterns, `.` stands for any apostrophe.

    Texts are searched in lower case, which is far quicker than ignoring case.
    """

    status: str
    says: str
    """Wording that shows that there is such a gate."""
    about: str
    """Words by which its other sentences are known, once it has shown itself."""
    control: str = "(?!)"
    """The whole label of one of its buttons, or the type of one of its fields. It works in any language."""
    longest: int = 600
    """The most text that the element around such a control can hold and still be the gate."""


_GATES = (
    _Gate(
        "consent_wall",
        says=r"\b(we|site|website|partners)\b[^.]{0,60}\b(use|uses|store|set|place)\b[^.]{0,50}(cookies|trackers)"
        r"|we and our (\d+ )?(\w+ )?(partners|vendors)|(value|respect|care about) your privacy|before you continue"
        r"|your privacy (matters|choices|is important)|(accept|allow|reject|manage|enable) (\w+ ){0,3}cookies"
        r"|cookie.?(policy|settings|preferences|consent|notice|einstellungen|richtlinie)"
        r"|access information on a device"
        r"|(verwende[nt]|nutz(en|t)|setzen|utilis\w+|utiliza\w*|usa\w*|utilizz\w+|gebruik\w*|använder"
        r"|bru[gk]er) (\w+ ){0,3}(cookie|kakor)|wir und unsere (\d+ )?partner|nos (\d+ )?partenaires"
        r"|nuestros (\d+ )?socios|plik\w+ cookie|файл\w* cookie"
        r"|(cookie|クッキー) ?を(使用|利用)|使用 ?cookie|쿠키를 사용"
        r"|with your (consent|permission)|by (using|continuing|clicking)[^.]{0,80}you (agree|consent|accept)"
        r"|cookies?\b[^.]{0,90}(\b(web)?site|personali[sz]|anal[yý]|advertis|brows|track|our services|experience)"
        r"|(soubory|súbory) cookie|evästei|sütiket|çerez"
        r"|avec votre (accord|consentement)|mit ihrer (einwillig|zustimm)",
        about=r"priva|consent|partner|vendor|personal|preference|setting|choice|accept|agree|reject|declin"
        r"|withdraw|track|brows|analy[stz]|advertis|\bads\b|device|\bdata\b|necessary|essential|legitimate|polic"
        r"|third.part|your experience|functional|performance|marketing|these cookies|datenschutz|einwillig|zustimm"
        r"|einstellung|werbung|daten|données|confidentialit|vie privée|publici|choix|datos|dati|toestemming"
        r"|prywatn|zgod"
        r"|^\W*cookies?\W*$",
        control=r"(i |yes,? (i )?)?(accept|agree|allow|consent|reject|decline|deny)( all)?( cookies| (and|&) \w+)?"
        r"|got it|(alle[ns]? )?(cookies )?(akzeptieren|zustimmen|annehmen|ablehnen|accepteren)|einverstanden"
        r"|akkoord|(tout |j.)?(accepter?|refuser)( \w+){0,2}"
        r"|(aceptar|acepto|aceitar|accett\w+|akceptuj\w*|zaakceptuj|godkänn|godta|hyväksy|přijmout"
        r"|souhlasím|elfogad\w*|kabul et|принять|αποδοχή)( \w+){0,2}|\w{0,4}(同意|接受|동의)\w{0,4}"
        r"|(acceptera|tillåt|tillad|accepteer|consenti|permitir|rozumím|verstanden|entendido)( \w+){0,2}",
        longest=3000,
    ),
    _Gate(
        "age_gate",
        says=r"(are you|you (are|must be|need to be|have to be)|you.re|i am|i.m) (\w+ ){0,3}(1[689]|2[015])\b"
        r"|legal (\w+ )?age|(verify|confirm|enter) your (age|(date|year) of birth|birth ?(date|day|year))"
        r"|age (verification|gate|check)|age.restricted|old enough|when were you born|adults only"
        r"|(bist du|sind sie) (\w+ ){0,3}(1[68]\b|volljährig)|mindestens 1[68] jahre"
        r"|alters(prüfung|verifi|abfrage)|âge légal|avez.vous (\w+ ){0,3}18|mayor de (edad|18)|maggiorenne"
        r"|maior de (idade|18)|18 jaar of ouder|ukończone 18|(есть|исполнилось) 18|(18|20) ?歳以上"
        r"|how old are you",
        about=r"\bage\b|\bold(er)?\b|birth|born|adult|minor|legal|responsibl|verif|confirm|enter|remember me"
        r"|alcohol|nicotine|jahre|alter|âge|\bans\b|edad|años|anni",
        control=r"(yes,? )?(i am|i.m) (over |under |at least )?(1[689]|2[015]).{0,20}",
    ),
    _Gate(
        "login_required",
        says=r"(sign|log) ?in (\w+ ){0,3}(to (continue|view|see|access|read|your account)|required)"
        r"|(please|must|need to) (be )?(sign|log)(g?ed)? ?in|forgot(ten)? (your )?password|password.protected"
        r"|enter (\w+ ){0,3}password"
        r"|(subscribe|register|sign up|email( address)?) to (continue|read|keep|unlock|view)"
        r"|(subscribers|members).only|only (available )?(to|for) (\w+ )?(subscribers|members)|already a subscriber"
        r"|session (has )?(expired|timed out)|passwort vergessen|melden sie sich an|mot de passe oublié"
        r"|connectez.vous|inicia\w* sesión"
        r"|^(sign|log) ?in$|store using password|free articles?|don.t have an account",
        about=r"(sign|log)(g?ed)? ?(in|up|on)|password|account|e.?mail|user ?name|regist|subscri|member"
        r"|remember me|access|free articles?|anmeld|passwort|konto|connexion|compte|contraseña|cuenta",
        control="<password>",
        longest=150,
    ),
    _Gate(
        "region_gate",
        says=r"(not|n.t|un)\s?(\w+ )?(available|accessible|supported) (\w+ ){0,3}your (\w+ )?(country|region"
        r"|location|area)|(select|choose|pick|confirm) (your|a) (\w+ )?(country|region|location|language|market)"
        r"|unavailable in (most )?europe"
        r"|(visiting|browsing|accessing|access) (\w+ ){0,3}from (a country|outside|the e)"
        r"|(land|region|sprache) (aus)?wählen|wählen sie ihr\w* (land|region|sprache)"
        r"|in ihre[mr] (land|region) nicht|(choisissez|sélectionnez) votre (pays|langue|région)"
        r"|disponible (dans votre|en (tu|su)) (pays|país|r[eé]gi)"
        r"|(selecciona|seleccione|elige) (tu|su) (país|idioma)"
        r"|(do not|don.t|cannot) (\w+ )?(ship|deliver) to your|(looks like|seems) you.{1,4} (in|visiting|located)",
        about=r"countr|region|location|language|europe|gdpr|legal|regulat|restrict|\bship|currenc|market|\bland\b"
        r"|pays|país|^\W*\w+( \w+)?\W*$",
    ),
    _Gate(
        "site_closed",
        says=r"(down|closed|offline) for (\w+ )?maintenance"
        r"|(under|undergoing|performing) (\w+ ){0,2}(maintenance|construc)|maintenance mode"
        r"|be (right )?back (soon|shortly|online)|be right back|(opening|coming|launching) soon"
        r"|(temporarily|currently) (unavailable|closed|offline|down)|you are (now )?in (line|(the|a) queue)"
        r"|you.re in line|waiting room|estimated wait|too many requests|something went wrong"
        r"|(client|server).side exception|account (has been )?suspended|welcome to nginx"
        r"|apache2? \w* ?default page|wartungs(arbeiten|modus)|en (cours de )?maintenance|en mantenimiento"
        r"|in manutenzione|em manutenção|メンテナンス中"
        r"|^(\d{3} )?(forbidden|unauthorized|bad gateway|service unavailable|internal server error)$",
        about=r"maintenance|\bback\b|soon|shortly|patience|inconvenience|wait|queue|in line|your turn|traffic"
        r"|demand|refresh|reload|later|improv|updat|upgrad|working|launch|notif|first to know|tuned|error|server"
        r"|minutes|bald|später|bientôt|pronto",
    ),
    _Gate(
        "interstitial",
        says=r"only available (in|on) (the|our) (\w+ )?app|(open|download|get) (in |the |our )+app to (continue|view)"
        r"|you are (now )?(leaving|being redirected)|you will be redirected|click here if (you are not|nothing)"
        r"|are you an? (\w+ ){0,2}(professional|investor)|intended (only )?for (\w+ ){0,2}(professionals|investors)"
        r"|(accept|agree to) (our|the) (\w+ )?terms[^.]{0,40} (to|before) (continu|enter|proceed|access)",
        about=r"\bapp\b|redirect|seconds|leaving|external|third.part|professional|investor|confirm|disclaim",
    ),
    _Gate(
        "bot_check",
        says=r"unusual (traffic|activity)|not a (ro)?bot"
        r"|(complete|solve) the (\w+ )?(captcha|security check|challenge)|press (and|&) hold"
        r"|(you have|request has|access has) been (blocked|denied)|request (was )?(blocked|rejected)"
        r"|(disable|turn off|using|pause) (your |an |any )?ad.?block|ad.?blocker detected"
        r"|(unsupported|outdated) browser|browser is (not supported|no longer supported|out of date|outdated)"
        r"|(update|upgrade) your browser",
        about=r"brows|bot\b|human|captcha|secur|traffic|automat|block|request|network|\bip\b|\bid\b|\bads\b|chrome"
        r"|firefox|(white|allow).?list|refresh|reload|verif",
    ),
)


def _label(control: Tag) -> str:
    if control.name == "input" and control.get("type") not in ("submit", "button"):
        return f"<{control.get('type')}>"
    return " ".join(str(control.get("value", "") if control.name == "input" else _text(control)).split())


def _text(tag: Tag) -> str:
    return " ".join(tag.get_text(" ").split())


def _squeezed(text: str) -> str:
    return "".join(text.split())


def _prompt(control: Tag, longest: int) -> list[str]:
    """Return the text fragments, without spaces, of the smallest element that holds the control and a prompt."""
    for outer in islice(control.parents, 8):
        text = _text(outer)
        if outer.name in ("body", "html", "[document]") or len(text) > longest or _PRICE.search(text):
            break
        labels = sum(len(_text(clickable)) for clickable in outer.find_all(("a", "button", "label")))
        if len(text) - labels >= _SHORTEST_PROMPT:
            return list(map(_squeezed, outer.stripped_strings))
    return []


def _comes_from(line: str, fragments: list[str]) -> bool:
    """Whether the line comes from these fragments. A short one must be a whole fragment, or it would by chance."""
    return _squeezed(line) in ("".join(fragments) if len(line) >= _SHORTEST_PROMPT else fragments)


def _said(soup: BeautifulSoup) -> str:
    """Return the page's words, with buttons and notices but without menus, which offer to sign in on any page."""
    text = _text(soup)
    for menu in soup.find_all(("nav", "footer"))[:20]:
        text = text.replace(_text(menu), "")
    return text[: 4 * _LONGEST_GATE]


def _is_all_there_is(gate: _Gate, lines: list[str]) -> bool:
    """Whether the gate's sentences are most of these lines, or head a notice too brief to be a page."""
    text = "\n".join(lines)
    sentences = _SENTENCE_END.split(text)
    if len(text) < _BRIEF and re.search(gate.says, sentences[0].lower()) and not _PRICE.search(text):
        return True
    gate_size = total_size = sum(map(len, sentences))
    has_gate_sentence = False
    for sentence in sentences:
        if re.search(f"{gate.says}|{gate.about}", sentence.lower()):
            has_gate_sentence = True
        elif not _COURTESY.search(sentence):
            gate_size -= len(sentence)
            if (
                gate_size < _GATE_SHARE * total_size
            ):  # the patterns are slow, and an ordinary page ends here early
                return False
    return has_gate_sentence or gate_size == len(text) > 0


def behind_gates(soup: BeautifulSoup, body: str) -> tuple[str, str | None]:
    """Remove the gates that lie over a page from its main text, `body`.

    Returns:
        The remaining text and None, or "" and the gate's status if the page is nothing but a gate.
    """
    lines = body.splitlines()
    is_short = len(body) < _LONGEST_GATE
    names = ("button", "input", "a") if is_short else ("button", "input")
    control_tags = [tag for tag in soup.find_all(True) if tag.name in names][:1000]
    controls = [(tag, _label(tag).rstrip(".!")) for tag in control_tags]
    said = _said(soup) if is_short else ""
    for gate in _GATES:
        gate_controls = [tag for tag, label in controls if re.fullmatch(gate.control, label, re.I)]
        prompts = [fragment for tag in gate_controls[:5] for fragment in _prompt(tag, gate.longest)]
        rest = [line for line in lines if not _comes_from(line, prompts)]
        is_bare = rest != lines and sum(len(line) for line in rest if not _COURTESY.search(line)) < _LOGO
        fills_page = is_short and _is_all_there_is(gate, rest)
        if is_bare or (fills_page and (prompts or re.search(gate.says, f"{body}\n{said}".lower(), re.M))):
            return "", gate.status
        lines = rest
    return "\n".join(lines), None
