package timing

// NoTransactionTimeout is a statement that overrides a role's transaction_timeout, which would end the
// session and its locks. It does nothing before PostgreSQL 17, where SET would fail.
const NoTransactionTimeout = "select set_config('transaction_timeout', '0', false) where current_setting('transaction_timeout', true) is not null"
