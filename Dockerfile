ARG BASE=python:3.14-slim-trixie

FROM ${BASE} AS build
RUN python3 -m venv /opt/privsurv
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY client client
COPY shared shared
COPY server server
COPY migrations migrations
RUN /opt/privsurv/bin/pip install --no-cache-dir --constraint constraints.txt ".[server]"

FROM ${BASE}
RUN useradd --uid 10001 --create-home --home-dir /data privsurv
COPY --from=build /opt/privsurv /opt/privsurv
ENV PATH=/opt/privsurv/bin:$PATH
USER 10001
# Without PRIVSURV_DATABASE_URL, the SQLite file goes here.
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=6s --start-period=30s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/healthz'); exit(c.getresponse().status != 200)"]
CMD ["privsurv-server", "serve", "--host", "0.0.0.0"]
