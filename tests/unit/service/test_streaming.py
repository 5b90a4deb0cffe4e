"""The interleaving of chunked responses on the event loop."""

import asyncio

import numpy as np
from geoload_service.limits import DEFAULT_LIMITS
from geoload_service.streaming import ChunkedResponse


async def send_to_stalled_client(message):
    """Simulate a client whose buffer is full once it holds the headers."""
    await asyncio.sleep(0 if message["type"] == "http.response.start" else 60)


async def send_to_reading_client(message):
    await asyncio.sleep(0.01)


def start_response(send):
    body = np.zeros(4)
    response = ChunkedResponse(iter([body]), body.nbytes, DEFAULT_LIMITS)
    return asyncio.create_task(response({}, None, send))


def test_client_that_stalls_after_the_headers_blocks_no_other_response():
    async def send_both_responses():
        stalled_task = start_response(send_to_stalled_client)
        reading_task = start_response(send_to_reading_client)
        await asyncio.wait_for(reading_task, 10)
        assert not stalled_task.done()

    asyncio.run(send_both_responses())
