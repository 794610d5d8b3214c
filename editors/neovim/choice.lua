-- For Neovim 0.11 or later. Add these lines to init.lua.
vim.filetype.add({ extension = { choice = "choice" } })
vim.lsp.config("choicec", { cmd = { "choicec", "lsp" }, filetypes = { "choice" } })
vim.lsp.enable("choicec")
vim.api.nvim_create_autocmd("FileType", { pattern = "choice", command = "setlocal cms=#\\ %s" })
