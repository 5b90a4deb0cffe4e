# IMAGERY=/path/to/geotiffs GEOLOAD_TOKEN=a-secret docker compose up
# docs/guide/operating.md has the rest.
x-geoload: &geoload
  build:
    context: .
    dockerfile: service/Dockerfile
  init: true
  read_only: true
  cap_drop: [ALL]
  tmpfs: [/tmp]
  volumes:
    - ${IMAGERY:?Set IMAGERY to a folder of GeoTIFFs}:/imagery:ro
    - cache:/cache

services:
  geoload:
    <<: *geoload
    command: [serve, "imagery=${SOURCE:-/imagery}", --host, 0.0.0.0, --workers, "${WORKERS:-2}"]
    environment:
      GEOLOAD_TOKEN: ${GEOLOAD_TOKEN:?Set GEOLOAD_TOKEN to a secret that clients will send}
      GEOLOAD_CACHE_LIMIT: ${GEOLOAD_CACHE_LIMIT:-}
    ports:
      - "${BIND:-127.0.0.1:8000}:8000"
    restart: unless-stopped
    stop_grace_period: 30s
    logging:
      driver: local  # rotates

  # docker compose run --rm tile
  tile:
    <<: *geoload
    profiles: [jobs]
    command: [tile, "${SOURCE:-/imagery}"]
    environment:
      GEOLOAD_CACHE_LIMIT: ${GEOLOAD_CACHE_LIMIT:-}
    healthcheck:
      disable: true

volumes:
  cache:
