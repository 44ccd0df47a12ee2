"""Mocks of public APIs. Each pages by the rules in the documentation that its docstring names."""
# ruff: noqa: RUF012

import base64
import json
import uuid
from urllib.parse import quote

PAGE_SIZE = 3


class Api:
    """Called with a request, it gives a reply. Its rows are numbered in the column `n`."""

    request: dict
    """The settings that a user would write for it."""

    def __init__(self, count):
        self.rows = [self.row(n) for n in range(count)]

    def row(self, n):
        return {"n": n}

    def page_from(self, start):
        return self.rows[start : start + PAGE_SIZE]

    def goes_on_after(self, start):
        return start + PAGE_SIZE < len(self.rows)


def opaque(position):
    return base64.b64encode(f">>>?{position}".encode()).decode()


def position_in(cursor):
    return int(base64.b64decode(cursor, validate=True).decode().removeprefix(">>>?"))


class GitHubRest(Api):
    """GitHub, "Using pagination in the REST API": later links have another path, and a single page has no header."""

    request = {}

    def __call__(self, request):
        number = int(request.query.get("page", 1))
        start = PAGE_SIZE * (number - 1)
        relations = {"prev": number - 1} if number > 1 else {}
        if self.goes_on_after(start):
            relations |= {"next": number + 1, "last": -(-len(self.rows) // PAGE_SIZE)}
        address = f"http://{request.headers['host']}/repositories/7/issues"
        links = ", ".join(f'<{address}?page={page}>; rel="{name}"' for name, page in relations.items())
        return 200, self.page_from(start), {"link": links} if links else {}


class GitHubGraphQL(Api):
    """GitHub, "Using pagination in the GraphQL API", and the Cursor Connections Specification.

    `endCursor` is the last node's cursor, so the last page has one too.
    """

    request = {
        "select": "data.issues.nodes",
        "body": {"query": "query($after: String) { … }"},
        "more": "data.issues.pageInfo.hasNextPage",
        "cursor": {"path": "data.issues.pageInfo.endCursor", "param": "variables.after", "in": "body"},
    }

    def __call__(self, request):
        after = json.loads(request.body).get("variables", {}).get("after")
        start = position_in(after) + 1 if after else 0
        nodes = self.page_from(start)
        info = {"endCursor": opaque(nodes[-1]["n"]) if nodes else None, "hasNextPage": self.goes_on_after(start)}
        edges = [{"cursor": opaque(node["n"])} for node in nodes]
        return {"data": {"issues": {"nodes": nodes, "edges": edges, "pageInfo": info}}}


class GraphQLByItsEdges(GitHubGraphQL):
    request = {
        "select": "data.issues.nodes",
        "body": '{"query": "…", "variables": {"after": null}}',
        "cursor": {"path": "data.issues.edges[-1].cursor", "param": "variables.after", "in": "body"},
    }


class Stripe(Api):
    """Stripe's API reference, "Pagination": `starting_after` is an object's id, and that object doesn't come again."""

    request = {"select": "data", "more": "has_more", "cursor": {"path": "data[-1].id", "param": "starting_after"}}

    def row(self, n):
        return {"id": f"ch_{n}", "n": n}

    def __call__(self, request):
        after = request.query.get("starting_after")
        start = [row["id"] for row in self.rows].index(after) + 1 if after else 0
        return {"object": "list", "data": self.page_from(start), "has_more": self.goes_on_after(start)}


class TwitterTimeline(Api):
    """Twitter, "Working with timelines": the newest comes first, and the tweet of `max_id` comes again.

    Its counts may have changed by then. An id takes 64 bits, which a float can't hold.
    """

    request = {"cursor": {"path": "[-1].id", "param": "max_id"}}
    retweets = 0

    def row(self, n):
        return {"id": 2**62 - n, "n": n}

    def __call__(self, request):
        self.retweets += 1
        tweets = [row for row in self.rows if row["id"] <= int(request.query.get("max_id", 2**63))]
        return [tweet | {"retweet_count": self.retweets} for tweet in tweets[:PAGE_SIZE]]


class Elasticsearch(Api):
    """Elasticsearch's reference, "Search after": the last hit's list of sort values goes back in the body."""

    request = {
        "select": "hits.hits",
        "body": {"sort": [{"date": "asc"}, {"serial": "asc"}]},
        "cursor": {"path": "hits.hits[-1].sort", "param": "search_after", "in": "body"},
    }

    def row(self, n):
        return {"n": n, "sort": [1463538857 + n // 4, f"{n:06}"]}

    def __call__(self, request):
        after = json.loads(request.body).get("search_after", [0, ""])
        return {"hits": {"hits": [row for row in self.rows if row["sort"] > after][:PAGE_SIZE]}}


class Notion(Api):
    """Notion's API reference, "Pagination": a POST takes the cursor in its body. The end has no `next_cursor`."""

    request = {
        "select": "results",
        "body": {"page_size": PAGE_SIZE},
        "more": "has_more",
        "cursor": {"path": "next_cursor", "param": "start_cursor", "in": "body"},
    }

    def __call__(self, request):
        body = json.loads(request.body)
        assert (request.method, body["page_size"]) == ("POST", PAGE_SIZE)
        start = uuid.UUID(body["start_cursor"]).int if "start_cursor" in body else 0
        reply = {"object": "list", "results": self.page_from(start), "has_more": self.goes_on_after(start)}
        if reply["has_more"]:
            reply["next_cursor"] = str(uuid.UUID(int=start + PAGE_SIZE))
        return reply


class Slack(Api):
    """Slack's Web API, "Pagination": a short page isn't the end. An empty `next_cursor` is."""

    request = {"select": "members", "cursor": {"path": "response_metadata.next_cursor", "param": "cursor"}}

    def __call__(self, request):
        start = position_in(request.query["cursor"]) if "cursor" in request.query else 0
        end = start + PAGE_SIZE if start else 1
        cursor = opaque(end) if end < len(self.rows) else ""
        return {"ok": True, "members": self.rows[start:end], "response_metadata": {"next_cursor": cursor}}


class DjangoPageNumbers(Api):
    """Django REST framework's guide, "Pagination". Its paginator answers 404 past the last page."""

    request = {"select": "results", "page": "page"}

    def __call__(self, request):
        number = int(request.query.get("page", 1))
        start = PAGE_SIZE * (number - 1)
        if number > 1 and start >= len(self.rows):
            return 404, {"detail": "Invalid page."}
        following = f"http://{request.headers['host']}/?page={number + 1}" if self.goes_on_after(start) else None
        return {"count": len(self.rows), "next": following, "results": self.page_from(start)}


class DjangoByItsLinks(DjangoPageNumbers):
    request = {"select": "results", "next": "next"}


class DjangoOffsets(Api):
    """Django REST framework's guide, "LimitOffsetPagination": `max_limit` can make a page shorter than was asked."""

    request = {"select": "results", "offset": "offset", "query": {"limit": 100}}

    def __call__(self, request):
        return {"count": len(self.rows), "results": self.page_from(int(request.query["offset"]))}


class CloudWatchLogs(Api):
    """CloudWatch Logs, "GetLogEvents": a page may be empty before the end. The end gives the token that was sent."""

    request = {"select": "events", "cursor": {"path": "nextForwardToken", "param": "nextToken", "in": "body"}}

    def __call__(self, request):
        pages = [self.page_from(0), [], self.rows[PAGE_SIZE:], []]
        number = int(json.loads(request.body).get("nextToken", "f/0")[2:])
        return {"events": pages[number], "nextForwardToken": f"f/{min(number + 1, 3)}"}


class Solr(Api):
    """Solr's reference guide, "Pagination of Results": the first mark is `*`, and the end gives the one that was sent."""

    request = {
        "select": "response.docs",
        "query": {"cursorMark": "*", "sort": "id asc"},
        "cursor": {"path": "nextCursorMark", "param": "cursorMark"},
    }

    def __call__(self, request):
        mark = request.query["cursorMark"]
        docs = self.page_from(0 if mark == "*" else position_in(mark) + 1)
        return {"response": {"docs": docs}, "nextCursorMark": opaque(docs[-1]["n"]) if docs else mark}


class Crossref(Api):
    """Crossref's "Deep paging with cursors". As its forum reports, the cursor stays and the server keeps the place."""

    request = {
        "select": "message.items",
        "query": {"cursor": "*"},
        "cursor": {"path": "message.next-cursor", "param": "cursor"},
    }

    def __init__(self, count):
        super().__init__(count)
        self.places = []

    def __call__(self, request):
        if request.query["cursor"] == "*":
            self.places.append(0)
            scroll = len(self.places) - 1
        else:
            scroll = position_in(request.query["cursor"])
        items = self.page_from(self.places[scroll])
        self.places[scroll] += PAGE_SIZE
        return {"status": "ok", "message": {"items": items, "next-cursor": opaque(scroll)}}


class MicrosoftGraph(Api):
    """Microsoft's "Paging Microsoft Graph data in your app": the link is a whole URL, which the last page lacks."""

    request = {"select": "value", "next": "@odata.nextLink"}

    def __call__(self, request):
        start = position_in(request.query["$skiptoken"]) if "$skiptoken" in request.query else 0
        reply = {"@odata.context": "$metadata#users", "value": self.page_from(start)}
        if self.goes_on_after(start):
            reply["@odata.nextLink"] = (
                f"http://{request.headers['host']}/?$skiptoken={quote(opaque(start + PAGE_SIZE))}"
            )
        return reply


class Salesforce(Api):
    """Salesforce's REST API guide, "Execute a SOQL Query": the link is a path, and `totalSize` counts all pages."""

    request = {"select": "records", "next": "nextRecordsUrl"}

    def __call__(self, request):
        start = int(request.path.rpartition("-")[2]) if "-" in request.path else 0
        reply = {"totalSize": len(self.rows), "done": not self.goes_on_after(start), "records": self.page_from(start)}
        if not reply["done"]:
            reply["nextRecordsUrl"] = f"/services/data/v62.0/query/01g-{start + PAGE_SIZE}"
        return reply


class HubSpot(Api):
    """The `Paging` schema of HubSpot's APIs: the cursor is two levels down, and the last page has no `paging`."""

    request = {"select": "results", "cursor": {"path": "paging.next.after", "param": "after"}}

    def __call__(self, request):
        start = int(request.query.get("after", 0))
        reply = {"results": self.page_from(start)}
        if self.goes_on_after(start):
            reply["paging"] = {"next": {"after": str(start + PAGE_SIZE), "link": f"?after={start + PAGE_SIZE}"}}
        return reply


APIS = [
    MicrosoftGraph,
    Salesforce,
    HubSpot,
    GitHubRest,
    GitHubGraphQL,
    GraphQLByItsEdges,
    Stripe,
    TwitterTimeline,
    Elasticsearch,
    Notion,
    Slack,
    DjangoPageNumbers,
    DjangoByItsLinks,
    DjangoOffsets,
    CloudWatchLogs,
    Solr,
    Crossref,
]
