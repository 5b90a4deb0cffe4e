# Build from the repository's root: docker build -f service/Dockerfile .
FROM python:3.14-slim

# rasterio's wheel brings GDAL, which needs only expat from the system.
RUN apt-get update && apt-get install -y --no-install-recommends libexpat1 && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md /src/
COPY geoload /src/geoload
COPY service /src/service
# Any user may write /cache, so that `user:` can name the imagery's owner.
RUN pip install --no-cache-dir "/src[vector,stac,s3]" \
    && useradd --uid 10001 geoload && install -d -m 1777 /cache

USER 10001
ENV GEOLOAD_CACHE=/cache NUMBA_CACHE_DIR=/cache/numba MPLCONFIGDIR=/tmp/matplotlib
EXPOSE 8000
# The first start on new imagery reads every header and computes statistics.
HEALTHCHECK --interval=15s --timeout=5s --start-period=30m \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/healthz'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["geoload"]
CMD ["serve", "imagery=/imagery", "--host", "0.0.0.0"]
