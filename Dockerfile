# One image for API replicas and workers. Mount or copy the team's folder to /team.
# Its install has been run outside a container. It has not been built: the project is tested without a Docker engine.
FROM python:3.14-slim
COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY multiagent /source/multiagent
COPY roles /source/roles
RUN pip install --no-cache-dir -c /source/constraints.txt '/source[cluster,mcp]' \
    && rm -r /source \
    && useradd --create-home multiagent \
    && install -d -o multiagent /team
USER multiagent
WORKDIR /team
EXPOSE 8000
ENTRYPOINT ["multiagent"]
CMD ["serve", "team.yaml", "--host", "0.0.0.0"]
