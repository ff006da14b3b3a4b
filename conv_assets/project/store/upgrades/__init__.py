"""Everything that is known about older storage formats. The rest of the code handles only today's format.

Release 0.1.0 wrote format 1, and release 0.2.0 wrote format 2. Their data is converted in memory as it is read, and
no stored artifact or run record is modified. An upgrade therefore needs no lock, a kill cannot leave it half done,
and a concurrent reader sees the same files as before. Only the ledgers are written back, because they held plain ids.

The conversions are called from these hooks:

| What is read          | Hook                   | Conversion                                                 |
|-----------------------|------------------------|------------------------------------------------------------|
| An artifact's pointer | `Store.find`           | `records.upgrade_pointer`, `folders.with_upgraded_files`   |
| A published run       | `publishing.history`   | `records.upgrade_run`, `folders.with_upgraded_files`       |
| A ledger              | `Ledger.read`          | `ledgers.upgrade_ledger`                                   |
| A file of arrays      | `encoding.read_arrays` | `arrays.byte_planes`                                       |

`format_1` also has the functions for what cannot be converted, because format 1 did not store enough.

A run record is saved again, with today's version number, whenever a user is withdrawn from it, but it goes on naming
its old artifacts. So an artifact's format is recognised by its facts and files, never by the version of its run.
"""
