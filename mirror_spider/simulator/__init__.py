"""A Pith registry on loopback, for the demo, the tests and the benchmark.

It builds and signs documents without the verifier's code, so that each is a check on the other. Its key is
trusted only where a trust file says so.

    registry = Registry(papers=20, citations=2)
    trust = registry.key.write_trust_file(folder / "trust.json")
    paper = registry.papers[0]                    # .number, .arxiv, .version, .title, .hints ...

    with Site(registry) as origin, Site(registry) as mirror:   # bundles link to the first site
        registry.hints = [mirror.url]
        mirror.freeze()                           # it now serves the registry as it stands
        registry.update(paper)                    # so its copy of this paper is stale
        origin.fail(paper.number, faults.forged(), times=1)
        ...                                       # crawl origin.url
        origin.requests("bundle.json")            # what the server saw

`Site(registry.snapshot())` is a mirror too, and `Site.static(folder)` serves plain files. With no server,
`registry.bundle(paper)`, `.record(paper)` and `.citation_record(paper)` give bytes, `forge(raw)` spoils them,
and `registry.write_tree(folder)` writes them out for any web server.

No paper has an integrity finding until `finding = registry.add_finding(paper)`. `registry.rescind(paper, finding)`
takes one back, and `registry.integrity_report(paper)` gives the report's bytes.

About half of the papers have text beyond ASCII, hashed in the plain form of JSON. `registry.add(form="escaped")` gives
one that is hashed in the escaped form; the other choices are "plain" and "ascii".

A site also stands in for arXiv, at `site.oai_url`, and `write_snapshot(registry, path)` gives the same metadata
as a file. `registry.add(in_pith=False)` is a paper that only arXiv has; `registry.today` is arXiv's date.
"""

from mirror_spider.simulator import faults
from mirror_spider.simulator.exchange import Exchange, Reply, Request
from mirror_spider.simulator.forgery import forge
from mirror_spider.simulator.metadata import write_snapshot
from mirror_spider.simulator.paper import Paper
from mirror_spider.simulator.registry import Registry
from mirror_spider.simulator.signer import SigningKey
from mirror_spider.simulator.site import Site

__all__ = [
    "Exchange",
    "Paper",
    "Registry",
    "Reply",
    "Request",
    "SigningKey",
    "Site",
    "faults",
    "forge",
    "write_snapshot",
]
