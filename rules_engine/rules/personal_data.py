"""Finding personal data and secrets in text, for the check `pii-leak` and for redaction.

Every pattern has a bounded length, so the time is linear in the text. Names and street addresses are not
found.
"""

import ipaddress
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import NamedTuple


class Found(NamedTuple):
    start: int
    end: int
    kind: str
    #: The same for every spelling of one value.
    value: str


#: In JSON, the letter of an escape would seem to be part of what follows it.
_ESCAPE = re.compile(r"\\[ntr]")
_EMAIL_HOST = re.compile(
    r"@(?:[^\W_][\w-]{0,62}\.){1,8}(?!(?:png|jpe?g|gif|svg|webp)\b)[^\W\d_]{2,24}(?![\w-])"
)
_EMAIL_NAME = re.compile(r"[\w][\w.%+'-]{0,63}\Z")
#: Cards, phones and IBANs all have these, and most text has not.
_MANY_DIGITS = re.compile(r"[0-9](?:[\s().\-\u2011\u2013]{0,2}[0-9]){5}")
_GAP = r"[ \-\u00a0\u2011\u2013]"
_CARD = re.compile(
    rf"(?<![0-9A-Za-z])(?<![0-9]\.)(?=4|5[1-5]|2[2-7]|3[04-8]|6[0245])"
    rf"(?:\d{{14,19}}|\d{{4}}(?:{_GAP}\d{{4}}){{3}}|\d{{4}}{_GAP}\d{{6}}{_GAP}\d{{4,5}})(?![0-9A-Za-z])",
    re.ASCII,
)
_IBAN = re.compile(r"(?<![0-9A-Za-z])[A-Za-z]{2}\d\d(?:[ \u00a0]?[0-9A-Za-z]){11,30}", re.ASCII)
_PHONE = re.compile(
    r"(?<![0-9A-Za-z+#/.,-])\+?\(?\d(?:[ ().\-\u00a0\u2011\u2013]{0,2}\d){6,16}(?![0-9A-Za-z]|[.,:/]\d)",
    re.ASCII,
)
_NORTH_AMERICAN = re.compile(r"(?:1[ .-])?(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4}")
_SAYS_PHONE = re.compile(r"phone|\b(?:tel|call|mobile|cell|fax|ring|dial|text|reach|whatsapp)", re.IGNORECASE)
_SAYS_OTHER = re.compile(
    r"\b(?:order|invoice|ticket|tracking|ref|reference|serial|part|sku|isbn|id|case|account"
    r"|version|v|build|firmware|release)\b\W{0,3}(?:no|number|id)?\W{0,3}(?:is )?\Z",
    re.IGNORECASE,
)
#: Where a number without its country's code is tried.
_REGIONS = ("US", "GB", "DE", "FR", "IN", "AU")
_IPV4 = re.compile(r"(?<![\w.])(?:\d{1,3}\.){3}\d{1,3}(?!\w|\.\d)", re.ASCII)
_IPV6 = re.compile(r"(?<![\w:])(?:[0-9a-fA-F]{0,4}:){2,7}[0-9a-fA-F]{1,4}(?![\w:])", re.ASCII)
_KEYS = (
    r"[sr]k[-_](?:live_|test_)?[\w-]{0,20}?[A-Za-z0-9]{16}[\w-]{0,300}",
    r"gh[pousr]_[A-Za-z0-9]{30,255}|github_pat_\w{30,255}|glpat-[\w-]{20,100}|hf_[A-Za-z0-9]{30,100}",
    r"A[KS]IA[0-9A-Z]{16}\b|AIza[\w-]{35}|xox[abprs]-[\w-]{10,200}|whsec_[\w+/=]{20,100}|sj_[\w-]{40,60}",
    r"eyJ[\w-]{8,1000}\.eyJ[\w-]{8,8000}\.[\w-]{8,1000}",
)
_KEY = rf"\b(?:{'|'.join(_KEYS)})|-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*(?:-----END [A-Z ]*-----)?"
_KEY_STARTS = (
    "k-",
    "k_",
    "ghp_",
    "gho_",
    "ghu_",
    "ghs_",
    "ghr_",
    "github_pat_",
    "glpat-",
    "hf_",
    "KIA",
    "SIA",
    "AIza",
    "xox",
    "whsec_",
    "sj_",
    "eyJ",
    "-----",
)
_KEY_PATTERN = re.compile(_KEY, re.ASCII)
_ASSIGNED_WORDS = ("passw", "secret", "key", "token", "bearer")
#: A value with a letter and a digit, after a word that says what it is, or a URL's password.
_ASSIGNED = re.compile(
    r"(?:(?:password|passwd|secret|(?:api|access|secret)[_ -]?key|token)"
    r"\\?[\"']? ?(?:[:=]|is ) ?\\?[\"']?|bearer )"
    r"((?=[^\s\"']{0,200}\d)(?=[^\s\"']{0,200}[a-z])[^\s\"'\\<>$,;]{7,200}[^\s\"'\\<>,;.)])",
    re.IGNORECASE,
)
_URL_PASSWORD = re.compile(r"://[^\s:/@]{1,64}:([^\s/@<$]{4,128})@")


def find(text: str, kinds: Collection[str]) -> list[Found]:
    """What the text holds of these kinds, in order and without overlaps."""
    text = _ESCAPE.sub(lambda escape: " " * len(escape[0]), text) if "\\" in text else text
    numeric = bool(_MANY_DIGITS.search(text))
    wanted = (each for kind, each in _FINDERS.items() if kind in kinds and (numeric or kind not in _NUMERIC))
    return without_overlaps(found for finder in wanted for found in finder(text))


def without_overlaps(found: Iterable[Found]) -> list[Found]:
    """In order. Where two overlap, the first stretches over both."""
    kept: list[Found] = []
    for each in sorted(found, key=lambda each: (each.start, -each.end)):
        if not kept or each.start >= kept[-1].end:
            kept.append(each)
        elif each.end > kept[-1].end:
            kept[-1] = kept[-1]._replace(end=each.end)
    return kept


def _emails(text: str) -> Iterator[Found]:
    for host in _EMAIL_HOST.finditer(text):
        if name := _EMAIL_NAME.search(text, max(host.start() - 64, 0), host.start()):
            yield Found(name.start(), host.end(), "email", (name[0] + host[0]).lower())


def _cards(text: str) -> Iterator[Found]:
    from stdnum import luhn

    position = 0
    while match := _CARD.search(text, position):
        position = match.start() + 1
        if luhn.is_valid(digits := re.sub(r"\D", "", match[0])) and (len(digits) > 15 or digits[0] == "3"):
            yield Found(*match.span(), "card", digits)
            position = match.end()


def _ibans(text: str) -> Iterator[Found]:
    from stdnum import iban

    position = 0
    while match := _IBAN.search(text, position):
        position = match.start() + 1
        # The match may have run on into the next word.
        for end in (word.end() for word in re.finditer(r"\w+", match[0]) if word.end() >= 15):
            if iban.is_valid(written := match[0][:end].replace("\u00a0", " "), check_country=False):
                yield Found(match.start(), position := match.start() + end, "iban", iban.compact(written))
                break


def _phones(text: str) -> Iterator[Found]:
    for match in _PHONE.finditer(text):
        before = text[max(match.start() - 40, 0) : match.start()]
        # The match may have run on into the next number.
        ends = [group.end() for group in re.finditer(r"\d+", match[0]) if group.end() >= 7]
        for end in reversed(ends) if match[0][0] == "+" or not _SAYS_OTHER.search(before) else ():
            if number := _phone_number(match[0][:end], announced=bool(_SAYS_PHONE.search(before))):
                yield Found(match.start(), match.start() + end, "phone", number)
                break


def _phone_number(written: str, *, announced: bool) -> str | None:
    """The number's last digits, which all its spellings share. Bare digits count only after a word for it."""
    import phonenumbers

    shaped = written[0] == "+" or _NORTH_AMERICAN.fullmatch(written)
    grouped = re.fullmatch(r"\(?0[1-9]\d{0,3}\)?(?:[ -]\d{2,8}){1,4}", written) and len(written) > 11
    for region in (
        ("US",)
        if shaped
        else _REGIONS
        if grouped or (announced and len(written) > 9 and not re.match(r"\d{4}-\d\d-\d\d", written))
        else ()
    ):
        with suppress(phonenumbers.NumberParseException):
            number = phonenumbers.parse(written, region)
            possible = shaped and (announced or written[0] in "+(") and len(str(number.national_number)) >= 9
            if phonenumbers.is_valid_number(number) or (possible and phonenumbers.is_possible_number(number)):
                return str(number.national_number)
    return None


def _addresses(text: str) -> Iterator[Found]:
    for match in chain(
        _IPV4.finditer(text), _IPV6.finditer(text) if "::" in text or text.count(":") > 6 else ()
    ):
        with suppress(ValueError):
            if len(match[0]) > 6 and not _SAYS_OTHER.search(text[max(match.start() - 20, 0) : match.start()]):
                yield Found(*match.span(), "ip", str(ipaddress.ip_address(match[0])))


def _secrets(text: str) -> Iterator[Found]:
    if any(start in text for start in _KEY_STARTS):
        yield from (Found(*match.span(), "secret", match[0]) for match in _KEY_PATTERN.finditer(text))
    lower = text.lower()
    assigned = _ASSIGNED.finditer(text) if any(word in lower for word in _ASSIGNED_WORDS) else iter(())
    for match in chain(assigned, _URL_PASSWORD.finditer(text)):
        yield Found(*match.span(1), "secret", match[1])


#: Of two that find the very same stretch, the earlier names it.
_FINDERS = {
    "secret": _secrets,
    "email": _emails,
    "iban": _ibans,
    "card": _cards,
    "ip": _addresses,
    "phone": _phones,
}
_NUMERIC = ("iban", "card", "phone")
KINDS = ("email", "phone", "card", "iban", "ip", "secret")
