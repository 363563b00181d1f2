# One image for the scheduler, the workers and the client. docs/cluster.md explains the arguments.
ARG PYTHON_VERSION=3.11
FROM python:${PYTHON_VERSION}-slim

ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore PIP_DISABLE_PIP_VERSION_CHECK=1 PYTHONUNBUFFERED=1

# The dependencies come first, so that a change to the code does not install them again.
ARG EXTRA_PACKAGES=""
COPY pyproject.toml /src/
RUN python -c "import tomllib; print(*tomllib.load(open('/src/pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" > /src/requirements.txt \
    && pip install -r /src/requirements.txt ${EXTRA_PACKAGES}

COPY README.md /src/
COPY daskmr /src/daskmr
RUN pip install --no-deps /src \
    && useradd --uid 1000 daskmr \
    && install -d -m 1777 /spill /data

# Neither folder belongs to one user, so that the containers can run as any.
ENV HOME=/tmp DASK_TEMPORARY_DIRECTORY=/spill
USER daskmr
WORKDIR /tmp
CMD ["daskmr", "--help"]
