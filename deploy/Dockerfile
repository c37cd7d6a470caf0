# Run this at the top of the checkout: docker build --file deploy/Dockerfile --tag mirror-spider:0.2.0 .
FROM python:3.11-slim AS build
COPY . /src
# With the cluster extra, one image serves as coordinator, Dask scheduler and Dask worker.
RUN python -m venv /opt/mirror-spider \
    && /opt/mirror-spider/bin/pip install --no-cache-dir --constraint /src/constraints.txt '/src[cluster]'

FROM python:3.11-slim
COPY --from=build /opt/mirror-spider /opt/mirror-spider
RUN useradd --uid 10001 --user-group --home-dir /data --no-create-home mirror-spider \
    && install --directory --owner mirror-spider --group mirror-spider /data
ENV PATH=/opt/mirror-spider/bin:$PATH XDG_STATE_HOME=/data/state PYTHONUNBUFFERED=1
# The user is given as a number, so that Kubernetes can tell that it is not root.
USER 10001:10001
# The default store, ./mirror, and the ledger both land here. Mount a volume to keep them.
# A configuration file is read only if --config or MIRROR_SPIDER_CONFIG names it.
WORKDIR /data
ENTRYPOINT ["mirror-spider"]
CMD ["--help"]
