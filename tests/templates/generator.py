"""Random templates, mostly well typed, for comparison with jinja2.

Only the request's strings hold Cyrillic letters, and only the template's hold a Q, so the origin
of those characters in the output is known whatever was done to them.
"""

import random
import re

REQUEST_LETTERS = "жЖя"
TEMPLATE_LETTERS = "qQ"

VARIABLES = {
    "s": " жa Жb,я\n\nß'c ",
    "t": 'я"\\\t🦉\u2003ΑΣ<b>\x00',
    "e": "",
    "digits": " -1_2 ",
    "n": 3,
    "m": -2,
    "x": 2.5,
    "y": 1e-7,
    "nothing": None,
    "yes": True,
    "words": ["я", "Жb", "a", "жb", "a"],
    "numbers": [3, 1, 2.0, -5, 1],
    "mixed": [None, False, "ж", [1, {"я": 1.5}], {}],
    "d": {"ж": 1, "b": [1, "я"], "A": None, "items": "Ж", "pop": 2},
    "rows": [{"k": "Ж", "v": 2}, {"k": "a", "v": 1, "w": [7]}, {"k": "ж", "v": 2}],
}

# In each rule, <KIND> stands for an expression of that kind. Rules with none end the recursion.
GRAMMAR = {
    "S": r"""
        s ;; t ;; e ;; digits ;; 'q' ;; '' ;; ' Q q' ;; "a" ;; ',' ;; '\n' ;; 'b' 'q' ;; 'é<\''
        <S> + <S> ;; <A> ~ <A> ;; <S> * <I> ;; <S>[<I>:] ;; <S>[:<I>] ;; <S>[<I>:<I>:<I>]
        <S>[::-1] ;; <S>[<I>] ;; <S>|first ;; <S>|last ;; <S>|reverse ;; <A>|string ;; <A>|trim
        <S>|trim(<S>) ;; <S>.strip() ;; <S>.lstrip(<S>) ;; <S>.rstrip(<S>) ;; <S>.rstrip()
        <A>|upper ;; <A>|lower ;; <A>|title ;; <A>|capitalize ;; <S>.title() ;; <S>.upper()
        <S>.replace(<S>, <S>) ;; <A>|replace(<A>, <A>, <I>) ;; <S>.join(<W>) ;; <L>|join(<S>)
        <A>|tojson ;; <A>|tojson(indent=<I>) ;; <A>|tojson(sort_keys=true, separators=(<S>, <S>))
        <A>|tojson(true) ;; <S>|indent(<I>, <B>, <B>) ;; <S>|indent(<S>) ;; <S>|center(<I> * 5)
        <S>.center(<I> + 9, 'q') ;; <S>.ljust(7) ;; <S>.rjust(<I>, s[1]) ;; <S>.zfill(<I> + 6)
        <S>.removeprefix(<S>) ;; <S>.removesuffix(<S>) ;; <S>|truncate(<I> + 4, <B>, leeway=0)
        <A>|e ;; <A>|safe ;; <S>|forceescape ;; 'q%s %r' % (<A>, <A>) ;; '%-5.2s|%4s' % (<A>, <A>)
        '%03d %+.2f %x %e %g%%'|format(<F>, <F>, <I>, <F>, <F>) ;; '%(ж)s' % <D> and 'q'
        <S> % <A>
        'q{}{{{!r}}}'.format(<A>, <A>) ;; '{1:q^7}{0:+05d}{k:>8.3f}'.format(<I>, <S>, k=<F>)
        <W>|first ;; <W>|max ;; <W>[<I>] ;; <S> if <A> else <S> ;; <S> or <S>
    """,
    "I": """
        n ;; m ;; 0 ;; 1 ;; 2 ;; 7 ;; 0x1_0 ;; yes
        -<I> ;; <I> + <I> ;; <I> - <I> ;; <I> * <I> ;; <I> // <I> ;; <I> % <I> ;; <I> ** 2
        <S>|length ;; <L>|length ;; <D>|count ;; <A>|int ;; <S>|int(5, 16) ;; <I>|abs
        <S>.find(<S>) ;; <S>.rfind(<S>, <I>) ;; <S>.find(<S>, <I>, <I>) ;; <S>.count(<S>, <I>)
        <S>.index(<S>) ;; <L>.count(<A>) ;; <L>.index(<A>) ;; <A>|wordcount
    """,
    "F": """
        x ;; y ;; 0.1 ;; 1e16 ;; 123456.789e3 ;; 0.0 ;; n
        -<F> ;; <F> + <F> ;; <F> * <F> ;; <F> / <F> ;; <I> / <I> ;; <F> // <F> ;; <F> % <F>
        <F> ** 2 ;; <A>|float ;; <F>|round ;; <F>|round(2) ;; <F>|round(1, 'floor') ;; <F>|abs
        numbers|sum(start=<F>) ;; numbers|min ;; rows|sum('v')
    """,
    "B": """
        true ;; False ;; yes
        not <A> ;; <A> == <A> ;; <A> != <A> ;; <F> < <I> <= <F> ;; <S> >= <S> ;; <L> > <L>
        <A> in <L> ;; <S> not in <S> ;; <A> in <D> ;; <A> in <A> ;; <B> and <B> ;; <B> or <B>
        <A> is defined ;; <A> is none ;; <A> is not string ;; <A> is number ;; <A> is integer
        <A> is float ;; <A> is boolean ;; <A> is mapping ;; <A> is sequence ;; <A> is iterable
        <A> is callable ;; <A> is true ;; <A> is sameas false ;; <F> is odd ;; <A> is escaped
        <I> is divisibleby <I> ;; <A> is lower ;; <A> is upper ;; <A> is eq <A> ;; <A> is in <L>
        <S>.startswith(<S>) ;; <S>.endswith((<S>, <S>)) ;; <S>.startswith(<S>, <I>, <I>)
        <S>.isalpha() ;; <S>.isdigit() ;; <S>.isspace() ;; <S>.isalnum() ;; <S>.isprintable()
    """,
    "W": """
        words ;; ['q', s] ;; []
        <S>.split() ;; <S>.split(<S>) ;; <S>.split(none, <I>) ;; <S>.rsplit(<S>, <I>)
        <S>.rsplit(maxsplit=<I>) ;; <S>.splitlines(<B>) ;; <S>.partition(<S>) ;; <S>|list
        <S>.rpartition(<S>) ;; <W>|sort(<B>, <B>) ;; <W>|unique(<B>)|list ;; <D>|list
        <L>|map('string')|list ;; <W>|map('replace', <S>, <S>)|list ;; <W> + <W> ;; [<S>, <S>]
        rows|map(attribute='k')|list
    """,
    "L": """
        numbers ;; mixed ;; rows ;; words ;; () ;; (n,)
        <W> ;; [<A>, <A>] ;; (<A>, <A>) ;; <L> + <L> ;; <L> * <I> ;; <L>[<I>:<I>] ;; <L>[::<I>]
        range(<I>) ;; range(<I>, <I>, <I>) ;; <A>|list ;; <L>|reverse|list ;; <L>|select|list
        <L>|reject('string')|list ;; <L>|select('ne', <A>)|list ;; <L>|batch(2, <A>)|list
        rows|selectattr('v', '>', <F>)|list ;; rows|rejectattr('w')|list ;; <D>.items()
        rows|sort(<B>, attribute='v,k') ;; rows|groupby('k', case_sensitive=<B>) ;; <D>.values()
        rows|map(attribute='w.0', default=<A>)|list ;; <D>|dictsort(<B>) ;; <D>|items|list
    """,
    "D": """
        d ;; {} ;; rows[1]
        {<S>: <A>, <S>: <A>} ;; {<I>: <A>, <F>: <A>} ;; dict(<D>, q=<A>) ;; dict(<D>.items())
    """,
    "A": """
        missing ;; nothing ;; s ;; n ;; d.pop
        <S> ;; <S> ;; <I> ;; <F> ;; <B> ;; <L> ;; <D> ;; <D>.b ;; <D>[<A>] ;; <L>[<I>] ;; <A>.k
        <D>.get(<A>) ;; <D>.get(<S>, <A>) ;; <A>|default(<A>) ;; <A>|d(<A>, true) ;; <L>|last
        <A> and <A> ;; <A> or <A> ;; <A> if <A> ;; <A> + <A> ;; <A>[<A>]
    """,
}

# Few names, so that scopes collide. <BODY> is statements, and <LOOP> those of a loop's body.
STATEMENTS = """
    q ;; {{ a }} ;; {{ b }} ;; {{ s }} ;; {{ ns.v }} ;; {% set a = b %} ;; {% set s = 'q' %}
    {{ <A> }} ;; {% set a = <A> %} ;; {% set b = <S> %} ;; {% set a, b = <A>, a %}
    {% set ns.v = ns.v ~ <S> %} ;; {% set ns.v = a ~ ns.v %} ;; {% set ns.v = [a, <S> ~ b] %}
    {% if <A> %}<BODY>{% endif %} ;; {% if a %}<BODY>{% elif <B> %}<BODY>{% else %}<BODY>{% endif %}
    {% for a in <L> %}<LOOP>{% endfor %} ;; {% for b in <W> %}<LOOP>{% else %}<BODY>{% endfor %}
    {% for a in <L> if a != b and ns.v|length < 9 %}<LOOP>{% else %}<BODY>{% endfor %}
    {% for a, s in <D>.items() if s %}<LOOP>{% endfor %} ;; {% set b %}<BODY>{% endset %}
    {% set a | upper %}<BODY>{% endset %} ;; {% filter trim | indent(1) %}<BODY>{% endfilter %}
    {% with a = <A>, b = a %}<BODY>{% endwith %} ;; {% generation %}<BODY>{% endgeneration %}
    {% macro f(a, b=a) %}<BODY>{% endmacro %}<BODY>{{ f(<A>) }}
    {% macro g() %}<BODY>{{caller(a), kwargs}}{% endmacro %}{% call(b) g(n=n) %}<BODY>{% endcall %}
"""
LOOP_STATEMENTS = """
    {{ loop.index }}{{ loop.first }} ;; {{ loop.last }} ;; {{ loop.revindex0 }}{{ loop.length }}
    {{ loop.previtem }} ;; {{ loop.nextitem }} ;; {{ loop.cycle(a, 'q') }} ;; {{ loop.changed(a) }}
    {% if loop.index > <I> %}{% break %}{% endif %} ;; {% if <B> %}{% continue %}{% endif %}
"""


HOLE = re.compile("<([A-Z]+)>")


def rules(text):
    return [rule.strip() for line in text.strip().splitlines() for rule in line.split(";;")]


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.rules = {kind: rules(text) for kind, text in GRAMMAR.items()}
        self.rules["BODY"] = rules(STATEMENTS)
        self.rules["LOOP"] = rules(STATEMENTS) + rules(LOOP_STATEMENTS) * 2
        self.leaves = {
            kind: [rule for rule in choices if not HOLE.search(rule)]
            for kind, choices in self.rules.items()
        }

    def expand(self, kind, depth):
        def fill(match):
            if match[1] in GRAMMAR:
                return f"({self.expand(match[1], self.random.randrange(depth))})"
            count = self.random.randint(1, 3)
            return "".join(self.expand(match[1], depth - 1) for _ in range(count))

        if depth and kind in GRAMMAR and self.random.random() < 0.03:
            kind = "A"
        return HOLE.sub(fill, self.random.choice((self.rules if depth else self.leaves)[kind]))

    def expression(self):
        return "{{ " + self.expand(self.random.choice("SSSIFBWLDA"), 4) + " }}"

    def program(self):
        body = "".join(self.expand("BODY", 3) for _ in range(3))
        return "{% set ns = namespace(v='') %}" + body + "{{ a }}{{ ns.v }}"

    def damaged(self):
        """A program with a slip of the keyboard in it."""
        text = "{% set ns = namespace(v='') %}" + self.expand("BODY", 2)
        at = self.random.randrange(len(text))
        slip = self.random.choice(["", "", "", *"(),.:|=*-%{}[]'\\ 1", " if ", " not ", " is "])
        return text[:at] + slip + text[at + self.random.randrange(3) :]

    def precedence(self):
        """Operators without parentheses."""
        operands = ["n", "m", "x", "2", "-n", "yes", "n|abs", "-m|abs", "numbers[1]", "not n"]
        operators = ["+", "-", "*", "/", "//", "%", "~", "==", "<", "and", "or", "if", "else"]
        words = [self.random.choice(operands)]
        for _ in range(self.random.randint(1, 4)):
            words += [self.random.choice(operators), self.random.choice(operands)]
        return "{{ " + " ".join(words) + " }}"

    def layout(self):
        """Tags among white space of every kind."""

        def tag(opener, inside, closer):
            signs = [self.random.choice(["", "", "", "-", "+"]) for _ in range(2)]
            return opener + signs[0] + inside + signs[1].strip("+" * (closer == "}}")) + closer

        def piece(depth):
            choice = self.random.randrange(12)
            if choice < 2 and depth:
                words = [(" if yes ", " endif "), (" raw ", " endraw ")][choice]
                return tag("{%", words[0], "%}") + pieces(depth - 1) + tag("{%", words[1], "%}")
            if choice < 5:
                tags = [("{{", " 'a\r\n}}' ", "}}"), ("{#", " c\n", "#}"), ("{%", "set a=1", "%}")]
                return tag(*self.random.choice(tags))
            return self.random.choice(
                [" ", "  ", "\t", "\n", "\n", "\r\n", "\r", "\u00a0", "q", "}"]
            )

        def pieces(depth):
            return "".join(piece(depth) for _ in range(self.random.randrange(7)))

        return pieces(2)
