"""What a crawl starts from, and where it leads."""

import pytest

from mirror_spider.pith import Kind
from mirror_spider.simulator import Site, faults
from mirror_spider.store.layout import Role


def numbers(*papers):
    return {paper.number for paper in papers}


def test_every_form_of_seed_brings_the_bundle_with_its_companions(mirror, registry, origin):
    forms = [
        lambda paper: paper.pith_number,
        lambda paper: paper.number.lower(),
        lambda paper: paper.arxiv,
        lambda paper: f"arXiv:{paper.arxiv}v1",
        lambda paper: f"10.48550/arXiv.{paper.arxiv}",
        lambda paper: f"doi:10.48550/arXiv.{paper.arxiv}",
        lambda paper: f"https://doi.org/10.48550/arXiv.{paper.arxiv}",
        lambda paper: f"https://arxiv.org/abs/{paper.arxiv}",
        lambda paper: f"{origin.url}/pith/{paper.number}",
        lambda paper: f"{origin.url}/pith/{paper.number}.json",
        lambda paper: f"{origin.url}/.well-known/pith/{paper.number}/bundle.json",
        lambda paper: f"{origin.url}/paper/{paper.arxiv}/citation-record.json",
    ]
    papers = [registry.add() for _ in forms]
    seeds = [form(paper) for form, paper in zip(forms, papers, strict=True)]
    papers.append(registry.add("hep-th/9802116"))
    # The first paper is named three ways, and is still one record.
    result = mirror.run("sync", *seeds, "hep-th/9802116", papers[0].arxiv, papers[0].number)

    assert (result.counts, result.reasons) == ({"stored": len(papers)}, [])
    assert mirror.held() == mirror.held(Kind.RECORD) == mirror.held(Role.STATE) == numbers(*papers)
    assert mirror.held(Kind.CITATION_RECORD) == {paper.arxiv for paper in papers}
    assert result.json["requests"] == len(origin.log) == result.json["sources"][origin.url]["requests"]
    assert not origin.requests("state.json") and not origin.requests("/action")

    assert mirror.run("sync", papers[1].number[:8].lower()).counts == {"unchanged": 1}
    assert "full Pith Number" in mirror.run("sync", registry.papers[0].number[:8], code=2).err


def test_a_pith_urls_site_is_the_source_for_that_seed(mirror, registry, origin):
    paper = registry.papers[0]
    with Site(registry, prefix="some/where", bundle_paths="pith") as other:
        result = mirror.run("sync", f"{other.url}/pith/{paper.number}", "--hints", "none")
    assert result.counts == {"stored": 1} and not origin.log


@pytest.mark.parametrize("resolver", ["json", "redirect"])
def test_the_resolver_finds_the_version_that_was_asked_for(mirror, registry, origin, resolver):
    origin.resolver = resolver
    first, second = registry.papers[:2]
    latest = registry.new_version(first)
    registry.new_version(second)
    assert mirror.run("sync", first.arxiv, f"{second.arxiv}v1").counts == {"stored": 2}
    assert mirror.held() == numbers(latest, second)


def test_the_signed_bundle_overrules_the_resolver(mirror, registry, origin):
    wanted, other = registry.papers[:2]
    origin.fail("resolve", faults.wrong_paper(other))
    result = mirror.run("sync", wanted.arxiv, code=1)
    assert (result.counts, result.reasons, mirror.held()) == ({"failed": 1}, ["wrong_record"], set())


def test_an_unreadable_resolver_stops_being_asked(mirror, registry, origin):
    papers = [registry.add() for _ in range(60)]
    origin.fail("resolve", faults.unreadable_resolver())
    seeds = [registry.papers[0].number, *(paper.arxiv for paper in papers)]
    result = mirror.run("sync", *seeds, "--rate", "50", code=5)
    assert result.counts == {"stored": 1, "failed": 60}
    assert len(origin.requests("resolve")) <= 20  # those that were on their way
    assert "resolver" in result.err
    assert [path.read_bytes() for path in mirror.state.glob("quarantine/*.body")] == [
        b'{"matches":[{"handle":17}]}'
    ]


def test_citations_are_followed_both_ways_up_to_the_depth(mirror, registry):
    chain = registry.papers[:7]
    for citing, cited in zip(chain[1:], chain, strict=False):
        registry.cite(citing, cited)
    registry.cite(chain[2], chain[3])  # a cycle
    registry.cite(chain[3], gone := registry.add())
    registry.remove(gone)

    assert mirror.run("sync", chain[3].number).counts == {"stored": 1}
    result = mirror.run("sync", chain[3].number, "--depth", "1")
    assert result.counts == {"stored": 2, "unchanged": 1, "not_found": 1}
    assert mirror.held() == numbers(*chain[2:5])
    mirror.run("sync", chain[3].number, "--depth", "2", "--only", "bundles")
    assert mirror.held() == numbers(*chain[1:6])
    assert mirror.held(Kind.RECORD) == numbers(*chain[2:5])


def test_a_rejected_document_leads_to_no_new_work(mirror, registry, origin):
    first, second, cited = registry.papers[:3]
    registry.cite(first, cited)
    registry.cite(second, cited)
    origin.fail(f"{first.number}/bundle.json", faults.forged())
    origin.fail(f"{second.arxiv}/citation-record.json", faults.forged())
    with Site(registry) as hinted:
        first.hints = [hinted.url]
        seeds = first.number, second.number
        result = mirror.run("sync", *seeds, "--depth", "1", "--allow-host", hinted.host, code=1)
    assert result.reasons == ["bad_signature", "digest_mismatch"]
    assert not hinted.log and not origin.requests(cited.arxiv)
    assert mirror.held() == numbers(second) and not mirror.held(Kind.CITATION_RECORD)


def test_every_seed_ends_in_exactly_one_outcome(mirror, registry, origin):
    good, moved, misdirected, looping, gone, also_moved = registry.papers[:6]
    registry.remove(gone)
    for paper in (moved, also_moved):
        origin.fail(
            f"/.well-known/pith/{paper.number}/", faults.redirect(f"/pith/{paper.number}/bundle.json")
        )
    # A duplicate filter would swallow these two.
    origin.fail(misdirected.number, faults.redirect(f"/.well-known/pith/{good.number}/bundle.json"))
    origin.fail(looping.number, faults.redirect_loop())
    result = mirror.run("sync", *numbers(good, moved, misdirected, looping, gone, also_moved), code=1)
    assert result.counts == {"stored": 3, "failed": 2, "not_found": 1}
    assert result.reasons == ["not_found", "redirect_loop", "wrong_record"]
    assert all(paper.number in result.err for paper in (misdirected, looping, gone))


@pytest.mark.parametrize(
    ("field", "form"), [("arxiv_id", "{}"), ("doi", "https://doi.org/10.48550/arXiv.{}")]
)
def test_every_arxiv_paper_that_show_lists_as_cited_is_fetched(mirror, registry, field, form):
    citing, cited = registry.add(), registry.add()
    registry.cite(citing, "10.5555/to-be-replaced")

    def name_it(record):
        record["outbound"][0]["citation"]["cited_work"][field] = form.format(cited.arxiv)

    build = registry.citation_record
    registry.citation_record = lambda paper, **_: build(paper, edit=name_it if paper == citing else None)
    mirror.run("sync", citing.arxiv, "--depth", "1")
    works = [work for work in mirror.run("show", citing.arxiv).json["cites"] if work["arxiv"]]
    assert [(work["arxiv"], work["held"]) for work in works] == [(cited.arxiv, True)]
