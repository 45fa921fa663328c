/* Gathers code by what it serves. The kernel maps a binary in runs of 64 KiB or more, so a process holds far less of it
   if the code that it runs lies together. A function's section bears its name, and goes to the first pattern that fits.
   Code that fits none stays in .text; nothing but memory depends on these lists. */
SECTIONS {
  .text.other_databases : {
    *(.text.*tiberius* .text.*3tds* .text.*oracle* .text.*mysql* .text.*sqlite* .text.*redshift*)
  }
  .text.engine : {
    *libdatafusion*(.text.*) *libarrow*(.text.*) *libparquet*(.text.*) *libsqlparser*(.text.*)
    *(.text.*datafusion* .text.*sqlparser* .text.*parquet* .text.*xlsx* .text.*phaseline_engine* .text.*regex*)
  }
  .text.rows : {
    *(.text.*arrow* .text.*4rows* .text.*6tables* .text.*8pipeline* .text.*4data*)
  }
  .text.storage : {
    *(.text.*object_store* .text.*reqwest* .text.*quick_xml* .text.*opentelemetry*)
  }
  .text.tls : {
    *(.text.*6rustls* .text.*webpki* .text.*x509* .text.*aws_lc* .text.*p12_keystore*)
  }
  .text.coordinator : {
    *(.text.*sqlx* .text.*phaseline_coordinator* .text.*saphyr* .text.*axum* .text.*tonic_reflection*)
  }
  .text.worker : {
    *(.text.*phaseline_worker* .text.*phaseline_drivers* .text.*tokio_postgres* .text.*phaseline_values*)
  }
}
INSERT AFTER .text;
