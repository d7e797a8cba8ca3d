# Runs the server. The image's own entrypoint would make the controller's role a
# superuser, and would read the password only once.
set -e
if [ ! -d "$PGDATA" ]; then
	if [ ! -w "${PGDATA%/*}" ]; then
		echo "user $(id -u) can't write to the volume: upgrade the chart with --reuse-values --set postgresql.chownVolume=true"
		exit 1
	fi
	# Made under another name, so that a start that is cut short leaves nothing half made.
	rm -rf "$PGDATA.new"
	initdb --pgdata="$PGDATA.new" --username=postgres --encoding=UTF8 --no-locale --data-checksums --auth=trust
	printf '%s\n' 'local all all trust' 'host dblock dblock all scram-sha-256' >"$PGDATA.new/pg_hba.conf"
	mv "$PGDATA.new" "$PGDATA"
fi
# The kubelet opens a volume's files to its group, which the server refuses.
chmod 700 "$PGDATA"
exec postgres -c 'listen_addresses=*' -c unix_socket_directories=/tmp "$@"
