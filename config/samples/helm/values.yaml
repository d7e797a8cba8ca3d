version: v1
# This stands for the migration.
script: echo begin; echo "migrating to $VERSION"; echo end
# How long the migration may wait for the lock. Keep it well below Helm's --timeout, which is 5 minutes by default.
waitSeconds: 120
