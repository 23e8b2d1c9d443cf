"""Makes new documents, workbooks, drafts and charts, as bytes. Nothing here touches a file."""
