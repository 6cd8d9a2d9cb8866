# One image for workers, the scheduler and one-off runs. See docs/howto/production.md.

# Any Debian with Python 3.11 or later, and pip.
ARG BASE=python:3.12-slim
FROM ${BASE}

# Embedded chat models need libgomp1.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --create-home rowcall \
    && install -d -o rowcall /jobs

# The dependencies have a layer of their own, which an edit to the code leaves in the cache. pip
# installs them only along with a package, so it is given an empty one.
ARG EXTRAS=""
WORKDIR /src
COPY pyproject.toml constraints.txt ./
RUN mkdir -p pipeline/rowcall workers/rowcall_workers \
    && touch README.md LICENSE \
    && pip install --no-cache-dir --constraint constraints.txt ".${EXTRAS:+[$EXTRAS]}"

COPY . .
RUN pip install --no-cache-dir --no-deps --force-reinstall .

USER 1000
WORKDIR /jobs
CMD ["rowcall", "worker"]
