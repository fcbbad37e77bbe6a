# shellcheck shell=sh
# The development server, tuned in Temporal's favour and still durable: a write-ahead log synced on commit, eager
# dispatch, and no task polling limit (by default its one shard advances one step every 50 ms).
TEMPORAL_VERSION_CHECK_DISABLED=1 temporal server start-dev --disable-config-file --disable-config-env --headless \
    --ip 127.0.0.1 --port 7233 --log-level error --db-filename "$PWD/temporal.db" \
    --search-attribute WeirFlow=Keyword --search-attribute WeirState=Keyword \
    --sqlite-pragma journal_mode=WAL --sqlite-pragma synchronous=FULL \
    --dynamic-config-value frontend.enableServerVersionCheck=false \
    --dynamic-config-value history.transferProcessorMaxPollRPS=10000 \
    --dynamic-config-value system.enableEagerWorkflowStart=true \
    --dynamic-config-value system.enableActivityEagerExecution=true &
