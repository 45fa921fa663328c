name: hello
pre:
  - name: greet
    connection: warehouse
    sql: CREATE TABLE IF NOT EXISTS greetings (text varchar(20))
