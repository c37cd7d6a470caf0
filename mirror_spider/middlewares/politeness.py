"""Makes each request wait for its turn at its host, and tells the host how it went."""

from scrapy import Request
from scrapy.http import Response

from mirror_spider.middlewares.base import HostPoolComponent, header, options_of
from mirror_spider.net.rules import note_answer, note_error, take_turn


class PolitenessMiddleware(HostPoolComponent):
    async def process_request(self, request: Request) -> None:
        await take_turn(self.hosts, request.url, options_of(request))

    def process_response(self, request: Request, response: Response) -> Response:
        retry_after = header(response, "Retry-After")
        note_answer(self.hosts, options_of(request), response.status, retry_after, len(response.body))
        return response

    def process_exception(self, request: Request, exception: Exception) -> None:
        note_error(self.hosts, options_of(request), exception)
