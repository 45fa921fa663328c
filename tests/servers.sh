# Throwaway PostgreSQL, MariaDB, MinIO and RabbitMQ servers on free loopback ports. They end with the shell that sources this file.

scratch=$(mktemp -d "${TMPDIR:-/tmp}/phaseline-tests.XXXXXX")
chmod 777 "$scratch"
server_pids=()
# PostgreSQL refuses to run as root.
unprivileged=()
[ "$(id -u)" != 0 ] || unprivileged=(setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups)

stop_servers() {
  for pid in "${server_pids[@]}"; do kill -KILL -- "-$pid" 2>/dev/null || true; done
  [ ! -f "$scratch/postgres/postmaster.pid" ] || in_scratch "$postgres_bin/pg_ctl" -s -D postgres -m immediate stop
  rm -rf "$scratch"
}
trap stop_servers EXIT

in_scratch() { (cd "$scratch" && "${unprivileged[@]}" "$@"); }

sudo=()
[ "$(id -u)" = 0 ] || sudo=(sudo)

# The arguments are what is missing, and the variable that could name one instead.
ready_apt() {
  command -v apt-get >/dev/null || { echo "$1 is missing: install it, or set $2" >&2; exit 1; }
  [ -n "${apt_is_ready:-}" ] || "${sudo[@]}" apt-get update -qq
  apt_is_ready=yes
}

install_package() {
  ready_apt "$1" "$2"
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${@:3}" "$1" >/dev/null
}

# The arguments are the folder, the package, and the variable that could name one instead.
install_from_conda() {
  command -v micromamba >/dev/null || {
    echo "$2 is missing, and so is micromamba, which would fetch it: install either, or set $3" >&2
    exit 1
  }
  micromamba create --yes --quiet --prefix "$1" --channel conda-forge "$2" >/dev/null
}

install_chromium() {
  command -v chromium >/dev/null || install_package chromium PHASELINE_TEST_CHROMIUM --no-install-recommends
}

install_helm() {
  local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/phaseline/helm
  PHASELINE_TEST_HELM=$(command -v helm || echo "$prefix/bin/helm")
  export PHASELINE_TEST_HELM
  [ -x "$PHASELINE_TEST_HELM" ] || install_from_conda "$prefix" kubernetes-helm PHASELINE_TEST_HELM
}

# Unpacked from Debian's package, since installing that would start a Prometheus.
install_promtool() {
  local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/phaseline/promtool
  PHASELINE_TEST_PROMTOOL=$(command -v promtool || echo "$prefix/usr/bin/promtool")
  export PHASELINE_TEST_PROMTOOL
  [ ! -x "$PHASELINE_TEST_PROMTOOL" ] || return 0
  ready_apt promtool PHASELINE_TEST_PROMTOOL
  (cd "$scratch" && apt-get download -qq prometheus)
  mkdir -p "$prefix"
  dpkg-deb --fsys-tarfile "$scratch"/prometheus_*.deb | tar -x -C "$prefix" ./usr/bin/promtool
}


listening() { (: <>"/dev/tcp/127.0.0.1/$1") 2>/dev/null; }

# Below the range that the kernel hands to outgoing connections, and below that of the tests' own listeners.
free_port() {
  local port
  while port=$((10000 + RANDOM % 5000)); listening "$port"; do :; done
  echo "$port"
}

# Starts a server in a process group of its own, and waits for its port.
serve() {
  local name=$1 port=$2
  shift 2
  (cd "$scratch" && exec setsid "${unprivileged[@]}" "$@") </dev/null >"$scratch/$name.log" 2>&1 &
  server_pids+=($!)
  disown
  for _ in $(seq 900); do
    if listening "$port"; then return; fi
    sleep 0.1
  done
  echo "$name did not start:" >&2
  tail -n 20 "$scratch/$name.log" >&2
  exit 1
}

# The argument, if any, is the folder of its programs.
start_postgres() {
  compgen -G "${1:-/usr/lib/postgresql/*/bin}/initdb" >/dev/null || install_package postgresql PHASELINE_TEST_POSTGRES_URL
  postgres_bin=${1:-$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1)}
  local port
  port=$(free_port)
  in_scratch "$postgres_bin/initdb" -D postgres -U phaseline -A trust -E UTF8 --locale=C --no-sync >/dev/null
  in_scratch "$postgres_bin/pg_ctl" -s -w -D postgres -l postgres.log start -o "-p $port -c listen_addresses=127.0.0.1 \
    -c unix_socket_directories= -c timezone=UTC -c max_connections=300"
  export PHASELINE_TEST_POSTGRES_URL=postgres://phaseline@127.0.0.1:$port/postgres
  export PHASELINE_TEST_POSTGRES_BIN=$postgres_bin
}

start_mariadb() {
  PATH=$PATH:/usr/sbin
  command -v mariadbd >/dev/null || install_package mariadb-server PHASELINE_TEST_MYSQL_URL
  local port settings=(--no-defaults --datadir="$scratch/mariadb" --skip-name-resolve --character-set-server=utf8mb4)
  port=$(free_port)
  in_scratch mariadb-install-db "${settings[@]}" --auth-root-authentication-method=normal --skip-test-db >/dev/null
  serve mariadb "$port" mariadbd "${settings[@]}" --port="$port" --bind-address=127.0.0.1 \
    --socket="$scratch/mariadb.sock" --max-connections=300
  export PHASELINE_TEST_MYSQL_URL=mysql://root@127.0.0.1:$port/mysql
}

install_minio() {
  local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/phaseline/minio
  minio=$(command -v minio || echo "$prefix/bin/minio")
  [ -x "$minio" ] || install_from_conda "$prefix" minio-server PHASELINE_TEST_S3_URL
}

start_minio() {
  install_minio
  # A folder is a bucket to it. It runs as this user, since no other may be able to reach the cache.
  local port unprivileged=() keys='access_key_id=phaseline&secret_access_key=phaseline-secret'
  port=$(free_port)
  mkdir -p "$scratch/minio/tests"
  serve minio "$port" env MINIO_ROOT_USER=phaseline MINIO_ROOT_PASSWORD=phaseline-secret MINIO_UPDATE=off \
    MINIO_BROWSER=off "$minio" server --address "127.0.0.1:$port" --certs-dir minio-certs minio
  export PHASELINE_TEST_S3_URL="s3://tests?endpoint=http://127.0.0.1:$port&allow_http=true&$keys"
}

rabbitmq_bin=${PHASELINE_TEST_RABBITMQ_BIN:-/usr/lib/rabbitmq/bin}

install_rabbitmq() {
  [ -x "$rabbitmq_bin/rabbitmq-server" ] || install_package rabbitmq-server PHASELINE_TEST_RABBITMQ_BIN
}

# The argument holds settings for Erlang, such as `-rabbit consumer_timeout 1000`.
start_rabbitmq() {
  [ -x "$rabbitmq_bin/rabbitmq-server" ] || { echo "there is no rabbitmq-server in $rabbitmq_bin" >&2; exit 1; }
  local epmd_port home=$scratch/rabbitmq on_loopback='-kernel inet_dist_use_interface {127,0,0,1}'
  rabbitmq_port=$(free_port)
  epmd_port=$(free_port)
  in_scratch mkdir rabbitmq
  echo "listeners.tcp.default = 127.0.0.1:$rabbitmq_port" >"$home/rabbitmq.conf"
  echo '[].' >"$home/plugins"
  rabbitmq_env=(env HOME="$home" LANG=C.UTF-8 ERL_EPMD_PORT="$epmd_port" ERL_EPMD_ADDRESS=127.0.0.1
    RABBITMQ_NODENAME=tests@localhost RABBITMQ_DIST_PORT="$(free_port)"
    RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS="$on_loopback ${1:-}" RABBITMQ_CTL_ERL_ARGS="$on_loopback"
    RABBITMQ_CONFIG_FILE="$home/rabbitmq.conf" RABBITMQ_ENABLED_PLUGINS_FILE="$home/plugins"
    RABBITMQ_MNESIA_BASE="$home/data" RABBITMQ_LOG_BASE="$home/log")
  serve epmd "$epmd_port" epmd -address 127.0.0.1 -port "$epmd_port"
  boot_rabbitmq
  export PHASELINE_TEST_AMQP_URL=amqp://guest:guest@127.0.0.1:$rabbitmq_port/%2f
}

boot_rabbitmq() { serve rabbitmq "$rabbitmq_port" "${rabbitmq_env[@]}" "$rabbitmq_bin/rabbitmq-server"; }

# The broker must be the last server that was started.
kill_rabbitmq() {
  kill -KILL -- "-${server_pids[-1]}"
  unset 'server_pids[-1]'
  while listening "$rabbitmq_port"; do sleep 0.1; done
}

control_rabbitmq() { in_scratch "${rabbitmq_env[@]}" "$rabbitmq_bin/rabbitmqctl" --quiet "$@"; }

await_blocked_publisher() {
  for _ in $(seq 30); do
    if control_rabbitmq list_connections state | grep -x blocked >/dev/null; then return; fi
  done
  echo "the broker blocks no connection" >&2
  exit 1
}
